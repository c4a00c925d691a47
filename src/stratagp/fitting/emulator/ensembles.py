"""Fits several kinds of GP to one simulated function, and weights and calibrates them by cross-validation."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # Its statistics load at first use, which spares other fits half a second.
from jaxtyping import Float
from scipy.special import softmax

from stratagp.common.shapes import Column
from stratagp.core.deadline import Deadline
from stratagp.core.parameters import replace as changed
from stratagp.encoding.repeats import number_distinct
from stratagp.fitting.discover.cliff_search import cliff_of, search_sides, sided, with_sides
from stratagp.fitting.emulator.weights import least_squares_weights, pruned
from stratagp.fitting.kriging import MOST_FITTED_RUNS, Fit, Runs, Template
from stratagp.gp.kernel import INFINITELY_SMOOTH
from stratagp.gp.pseudo_inputs import PseudoInputs
from stratagp.gp.sites import Places
from stratagp.gp.warps import InputWarp
from stratagp.likelihoods.emulated import DEGREES_OF_FREEDOM
from stratagp.models.collapsed import Component, Ensemble, Modes

_N_FOLDS, _REFIT_STEPS, _WARP_STEPS = 5, 10, 40
_FEWEST_WARPED_RUNS, _MOST_TURNED_INPUTS = 15, 20
# A GP of exact runs is rejected if it misses one by this many standard deviations of the target, as one that is too
# smooth does.
_MOST_MISS = 2e-3
_EVEN_RUNS = 15
_INFLATIONS = np.geomspace(0.1, 300, 48)
# Warped smooth GPs are not tried if a cliff's evidence is higher by this many nats, plus half a nat for each run.
_CLEAR_CLIFF = 15.0
# The candidate relations between two fidelities. Each has the inputs' scales in the stationary and the linear term, and
# then the same two scales for the cheaper levels' means. In order, they model: any multiple of the cheaper level, a
# multiple near 1, a multiple plus a linear trend, and any smooth function of the cheaper level.
_LINKS = (1, 0.1, 0, 10), (1, 0.1, 0, 0.3), (0.5, 3, 0, 3), (1, 0.1, 1, 1)


class Candidate(NamedTuple):
    component: Component
    refit: Callable[[Places], Component]  # fits it again to the runs with these indices
    evidence: float = -np.inf  # -inf if it cannot be compared with the other candidates'


class Judged(NamedTuple):
    ensemble: Ensemble
    noise: float
    held_out: tuple[Column, Column]  # each run's mean and variance


def _plain(template: Template, runs: Runs, fit: Fit) -> Candidate:
    def refit(seen: Places) -> Component:
        return Component(template.fit(runs.take(seen), fit.parameters, _REFIT_STEPS).posterior)

    return Candidate(Component(fit.posterior), refit, fit.evidence)


def _warped(template: Template, runs: Runs, plain: Fit) -> Candidate:
    """Fit a GP with warped inputs. Each refit starts without a warp, which could have memorised held-out runs."""

    def refit(seen: Places) -> Component:
        return Component(template.fit(runs.take(seen), plain.parameters, _WARP_STEPS).posterior)

    return Candidate(refit(np.arange(len(runs.y))), refit)


def _with_cliff(template: Template, runs: Runs, sides: Column, fit: Fit, latent: np.ndarray) -> Candidate:
    # A cliff may have corners, which a rougher kernel allows for.
    smoothness = 1.5 if template.smoothness < INFINITELY_SMOOTH else INFINITELY_SMOOTH

    def refit(seen: Places) -> Component:
        last = template.fit(with_sides(runs, sides).take(seen), fit.parameters, _REFIT_STEPS).posterior
        return Component(last, cliff_of(runs.x[seen], sides[seen], latent, smoothness))

    return Candidate(Component(fit.posterior, cliff_of(runs.x, sides, latent, smoothness)), refit)


def _of_inputs(runs: Runs, usual_noise: float, is_thorough: bool) -> Iterator[Candidate]:
    """Yield the candidate GPs for runs that have no cheaper fidelity below them, the quickest to fit first."""
    template = Template(InputWarp.identity(runs.x.shape[1]), 2.5, usual_noise)
    yield _plain(template, runs, fit := template.best_fit(runs))
    smooth_template = replace(template, smoothness=INFINITELY_SMOOTH)
    yield _plain(smooth_template, runs, smooth := smooth_template.best_fit(runs))
    if not is_thorough:
        return
    if len(runs.y) >= _FEWEST_WARPED_RUNS and 1 < runs.x.shape[1] <= _MOST_TURNED_INPUTS:
        yield _warped(template.turned(0.4), runs, fit)
    if found := search_sides(template, runs, fit):
        sides, with_cliff, latent = found
        yield _with_cliff(sided(template), runs, *found)
        smoother = sided(smooth_template)
        yield _with_cliff(smoother, runs, sides, smoother.best_fit(with_sides(runs, sides)), latent)
        lead = with_cliff.evidence - max(fit.evidence, smooth.evidence)
        if lead > _CLEAR_CLIFF + 0.5 * min(len(sides), MOST_FITTED_RUNS):
            return
    if len(runs.y) >= _FEWEST_WARPED_RUNS:
        yield _warped(smooth_template.warped_by_column(runs.x, 3, 0.5), runs, smooth)
        yield _warped(template.warped_by_column(runs.x, 8, 0.25), runs, fit)
        if runs.x.shape[1] > 1:
            relevance = fit.posterior.kernel.inverse_lengthscales
            # The warp stores its centres. So runs serve as centres only in a noise-free emulator, which stores its runs
            # anyway.
            centres = PseudoInputs.of(runs.x).draw(len(runs.x)) if usual_noise else runs.x
            yield _warped(template.warped_jointly(centres, relevance, 0.25), runs, fit)


def _of_cheaper(runs: Runs, usual_noise: float, cheaper: Ensemble, width: int) -> Iterator[Candidate]:
    """Yield the candidate GPs for the difference from the next cheaper fidelity, whose uncertainty they inherit.

    The inputs after the first `width` are the cheaper levels' predicted means.
    """
    smooth = [
        share * (component.cliff is None) for component, share in zip(cheaper.components, cheaper.shares, strict=True)
    ]
    leader, n_levels = cheaper.components[np.argmax(smooth)], runs.x.shape[1] - width
    slope = 1 + np.linalg.lstsq(runs.x[:, -1:] - runs.x[:, -1].mean(), runs.y)[0].item() * (len(runs.y) > 2)
    inherits = {"inherited": leader.last, "multiple": slope * np.sqrt(leader.inflation)} if max(smooth) else {}
    while cheaper.cheaper:
        cheaper = cheaper.cheaper
    # A few costly runs cannot show which inputs matter, so the cheapest level's lengthscales guide the start.
    relevance = np.sqrt(cheaper.components[0].last.kernel.inverse_lengthscales[:width])
    relevance /= np.sqrt(np.mean(relevance**2))
    for own, trend, of_means, multiple_of_means in _LINKS:
        stationary = np.r_[own * relevance, np.full(n_levels, of_means)]
        linear = np.r_[trend * relevance, np.full(n_levels, multiple_of_means * np.sqrt(width))]
        template = Template(
            InputWarp.scaling(stationary, linear), INFINITELY_SMOOTH, usual_noise, column_std=0.7, **inherits
        )
        yield _plain(template, runs, template.best_fit(runs))


def _noise_of(component: Component) -> float:
    return component.last.kernel.noise


def _held_out(candidate: Candidate, runs: Runs, folds: Places) -> Modes:
    """Return the cross-validated predictive distribution of each run's result, including its noise."""
    parts = np.zeros((3, 1 + (candidate.component.cliff is not None), len(folds)))
    for fold in np.unique(folds):
        tested, seen = folds == fold, np.flatnonzero(folds != fold)
        refit = candidate.refit(seen if len(seen) else np.flatnonzero(tested))
        parts[..., tested] = np.array(refit.modes(runs.x[tested]))[..., 0]
        parts[2][:, tested] += _noise_of(refit) / runs.weight[tested]
    return Modes(*parts)


def _likeliest_inflation(held_out: Modes, y: Column, usual: float) -> float:
    """Return the factor on the variances that best fits the held-out results, under a weak prior around `usual`."""
    stds = np.sqrt(_INFLATIONS[:, None, None] * held_out.variances)
    student = scipy.stats.t(DEGREES_OF_FREEDOM, scale=np.sqrt(1 - 2 / DEGREES_OF_FREEDOM))
    densities = np.sum(held_out.shares * student.pdf((y - held_out.means) / stds) / stds, axis=1)
    return float(_INFLATIONS[np.argmax(np.log(densities + 1e-6).sum(axis=1) - 0.5 * np.log(_INFLATIONS / usual) ** 2)])


def _miss(component: Component) -> float:
    return np.abs(component.last.marginals(component.last.x)[0] - component.last.sites.targets).max()


def _shares(judged: list[tuple[Candidate, Modes]], runs: Runs, uses_evidence: bool) -> Float[np.ndarray, " candidates"]:
    """Return each candidate's weight in the ensemble, by its held-out errors and perhaps also by its evidence."""
    errors = np.transpose([runs.y - held_out.mean_and_variance()[0] for _, held_out in judged])
    shares = least_squares_weights(errors, runs.weight)
    if not uses_evidence:
        return shares
    trust = len(runs.y) ** 2 / (len(runs.y) ** 2 + _EVEN_RUNS**2)
    return pruned(trust * shares + (1 - trust) * softmax([2 * candidate.evidence for candidate, _ in judged]))


def _calibrated(judged: list[tuple[Candidate, Modes]], shares: Column, y: Column) -> tuple[list[Component], Modes]:
    """Return the components that have a share, with variances that suit the held-out runs, and their mixture there."""
    components, parts = [], []
    for (candidate, held_out), share in zip(judged, shares, strict=True):
        if share:
            inflation = _likeliest_inflation(held_out, y, usual=2)
            components.append(changed(candidate.component, inflation=inflation))
            parts.append((share * held_out.shares, held_out.means, inflation * held_out.variances))
    mixture = Modes(*map(np.vstack, zip(*parts, strict=True)))
    # The components' disagreement adds variance to the mixture, so their own factors may be too large.
    factor = np.clip(_likeliest_inflation(mixture, y, usual=1), 0.5, 1)
    components = [changed(component, inflation=factor * component.inflation) for component in components]
    return components, mixture._replace(variances=factor * mixture.variances)


def fit_ensemble(
    runs: Runs, usual_noise: float, deadline: Deadline, cheaper: Ensemble | None = None, is_thorough: bool = True
) -> Judged:
    """Fit and cross-validate candidate GPs until the deadline, and return their weighted and calibrated mixture.

    With a `cheaper` fidelity, they model the difference from its mean. Unless `is_thorough`, only two are tried.
    """
    folds, judged = number_distinct(runs.x) % _N_FOLDS, list[tuple[Candidate, Modes]]()
    base, candidates = np.zeros(len(folds)), _of_inputs(runs, usual_noise, is_thorough)
    if cheaper:
        width, inputs = runs.x.shape[1], cheaper.with_means(runs.x)
        runs = Runs(inputs, runs.y - (base := inputs[:, -1]), runs.weight)
        candidates = _of_cheaper(runs, usual_noise, cheaper, width)
    for candidate in candidates:
        if usual_noise or _miss(candidate.component) < _MOST_MISS:
            judged.append((candidate, _held_out(candidate, runs, folds)))
        if deadline and deadline.seconds_left <= 0:
            break
    if not judged:
        rough = Template(InputWarp.identity(runs.x.shape[1]), 0.5, 0.0)
        judged = [(candidate := _plain(rough, runs, rough.best_fit(runs)), _held_out(candidate, runs, folds))]

    # With few costly runs, cross-validation is unreliable, so the weights lean on the evidence.
    shares = _shares(judged, runs, uses_evidence=cheaper is not None)
    components, held_out = _calibrated(judged, shares, runs.y)
    noise = shares[shares > 0] @ [component.inflation * _noise_of(component) for component in components]
    mean, variance = held_out.mean_and_variance()
    return Judged(Ensemble(tuple(components), shares[shares > 0], cheaper), float(noise), (base + mean, variance))
