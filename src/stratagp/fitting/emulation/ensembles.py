"""Weighing and calibrating the kinds of interpolant for one function, by refitting them without some of the runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import stats
from scipy.special import softmax

from stratagp.common.shapes import Column
from stratagp.core.deadline import Deadline
from stratagp.core.parameters import replace as changed
from stratagp.encoding.repeats import number_distinct
from stratagp.fitting.emulation.kriging import MOST_FITTED_RUNS, Fit, Form, Runs
from stratagp.fitting.emulation.regimes import boundary_of, find_jump, sided_form, with_sides
from stratagp.fitting.members.stacking import least_squares_weights
from stratagp.likelihoods.emulated import DEGREES_OF_FREEDOM
from stratagp.models.emulator import Ensemble
from stratagp.models.interpolants import Components, Interpolant, Lens

Places = Int[np.ndarray, " some"]
_N_FOLDS, _REFIT_STEPS, _BEND_STEPS = 5, 10, 40
_FEWEST_BENT_RUNS, _MOST_TURNED_INPUTS = 15, 20
# In standard deviations of the target. A kernel that is too smooth misses the runs by more.
_MOST_MISS = 2e-3
_EVEN_RUNS = 15
_INFLATIONS = np.geomspace(0.1, 300, 48)
# A smooth model may still have a say beside a jump that is this much likelier, in nats.
_CLEAR_JUMP = 15.0
# Between fidelities: the scales of the inputs in the stationary and the linear term, and those of the cheaper means. In
# turn: any multiple of the cheaper level, one near 1, a linear trend besides, and any smooth function of it.
_LINKS = (1, 0.1, 0, 10), (1, 0.1, 0, 0.3), (0.5, 3, 0, 3), (1, 0.1, 1, 1)
_STUDENT = stats.t(DEGREES_OF_FREEDOM, scale=np.sqrt(1 - 2 / DEGREES_OF_FREEDOM))


class Candidate(NamedTuple):
    interpolant: Interpolant
    refit: Callable[[Places], Interpolant]  # to some of the runs
    evidence: float = -np.inf  # where it can be compared


class Judged(NamedTuple):
    ensemble: Ensemble
    noise: float
    held_out: tuple[Column, Column]  # each run's mean and variance


def _plain(form: Form, runs: Runs, fit: Fit) -> Candidate:
    def refit(seen: Places) -> Interpolant:
        return Interpolant(form.fit(runs.take(seen), fit.parameters, _REFIT_STEPS).kriging)

    return Candidate(Interpolant(fit.kriging), refit, fit.evidence)


def _bent(form: Form, runs: Runs, plain: Fit) -> Candidate:
    """Each refit starts straight, since a bend can learn runs by heart."""

    def refit(seen: Places) -> Interpolant:
        return Interpolant(form.fit(runs.take(seen), plain.parameters, _BEND_STEPS).kriging)

    return Candidate(refit(np.arange(len(runs.y))), refit)


def _jumping(form: Form, runs: Runs, sides: Column, fit: Fit, boundary: np.ndarray) -> Candidate:
    # A boundary may have corners, which a rougher kernel allows for.
    smoothness = 1.5 if form.smoothness < np.inf else np.inf

    def refit(seen: Places) -> Interpolant:
        last = form.fit(with_sides(runs, sides).take(seen), fit.parameters, _REFIT_STEPS).kriging
        return Interpolant(last, boundary_of(runs.x[seen], sides[seen], boundary, smoothness))

    return Candidate(Interpolant(fit.kriging, boundary_of(runs.x, sides, boundary, smoothness)), refit)


def _of_inputs(runs: Runs, usual_noise: float, is_thorough: bool) -> Iterator[Candidate]:
    """The quickest first."""
    form = Form(Lens.plain(runs.x.shape[1]), 2.5, usual_noise)
    yield _plain(form, runs, fit := form.best_fit(runs))
    smooth_form = replace(form, smoothness=np.inf)
    yield _plain(smooth_form, runs, smooth := smooth_form.best_fit(runs))
    if not is_thorough:
        return
    if len(runs.y) >= _FEWEST_BENT_RUNS and 1 < runs.x.shape[1] <= _MOST_TURNED_INPUTS:
        yield _bent(form.turned(0.4), runs, fit)
    if jump := find_jump(form, runs, fit):
        sides, sided, boundary = jump
        yield _jumping(sided_form(form), runs, *jump)
        smoother = sided_form(smooth_form)
        yield _jumping(smoother, runs, sides, smoother.best_fit(with_sides(runs, sides)), boundary)
        if sided.evidence > max(fit.evidence, smooth.evidence) + _CLEAR_JUMP + 0.5 * min(len(sides), MOST_FITTED_RUNS):
            return
    if len(runs.y) >= _FEWEST_BENT_RUNS:
        yield _bent(smooth_form.bent_by_column(runs.x, 3, 0.5), runs, smooth)
        yield _bent(form.bent_by_column(runs.x, 8, 0.25), runs, fit)
        if runs.x.shape[1] > 1:
            relevance = fit.kriging.posterior.kernel.inverse_lengthscales
            yield _bent(form.bent_jointly(runs.x, relevance, 0.25), runs, fit)


def _of_cheaper(runs: Runs, usual_noise: float, cheaper: Ensemble, width: int) -> Iterator[Candidate]:
    """The inputs after the first `width` are the cheaper levels' means. The error of the last is inherited."""
    smooth = [share * (member.boundary is None) for member, share in zip(cheaper.members, cheaper.shares, strict=True)]
    leader, n_levels = cheaper.members[np.argmax(smooth)], runs.x.shape[1] - width
    slope = 1 + np.linalg.lstsq(runs.x[:, -1:] - runs.x[:, -1].mean(), runs.y)[0].item() * (len(runs.y) > 2)
    inherits = {"inherited": leader.last, "multiple": slope * np.sqrt(leader.inflation)} if max(smooth) else {}
    while cheaper.cheaper:
        cheaper = cheaper.cheaper
    # A few costly runs cannot tell which inputs matter, so the cheapest have a say.
    relevance = np.sqrt(cheaper.members[0].last.posterior.kernel.inverse_lengthscales[:width])
    relevance /= np.sqrt(np.mean(relevance**2))
    for own, trend, of_means, multiple_of_means in _LINKS:
        stationary = np.r_[own * relevance, np.full(n_levels, of_means)]
        linear = np.r_[trend * relevance, np.full(n_levels, multiple_of_means * np.sqrt(width))]
        lens = Lens(stationary, linear, *np.zeros((3, 0, len(linear))))
        form = Form(lens, np.inf, usual_noise, column_std=0.7, **inherits)
        yield _plain(form, runs, form.best_fit(runs))


def _noise_of(interpolant: Interpolant) -> float:
    return interpolant.last.posterior.kernel.noise


def _held_out(candidate: Candidate, runs: Runs, folds: Places) -> Components:
    """Of each run's result, with its noise."""
    parts = np.zeros((3, 1 + (candidate.interpolant.boundary is not None), len(folds)))
    for fold in np.unique(folds):
        tested, seen = folds == fold, np.flatnonzero(folds != fold)
        refit = candidate.refit(seen if len(seen) else np.flatnonzero(tested))
        parts[..., tested] = refit.components(runs.x[tested])
        parts[2][:, tested] += _noise_of(refit) / runs.weight[tested]
    return Components(*parts)


def _likeliest_inflation(held_out: Components, y: Column, usual: float) -> float:
    """With a weak pull towards the `usual` one, since few runs say little."""
    stds = np.sqrt(_INFLATIONS[:, None, None] * held_out.variances)
    densities = np.sum(held_out.shares * _STUDENT.pdf((y - held_out.means) / stds) / stds, axis=1)
    return float(_INFLATIONS[np.argmax(np.log(densities + 1e-6).sum(axis=1) - 0.5 * np.log(_INFLATIONS / usual) ** 2)])


def _miss(interpolant: Interpolant) -> float:
    return np.abs(interpolant.last.posterior.marginals(interpolant.last.x)[0] - interpolant.last.y).max()


def fit_ensemble(
    runs: Runs, usual_noise: float, deadline: Deadline, cheaper: Ensemble | None = None, is_thorough: bool = True
) -> Judged:
    folds, judged = number_distinct(runs.x) % _N_FOLDS, list[tuple[Candidate, Components]]()
    base, candidates = np.zeros(len(folds)), _of_inputs(runs, usual_noise, is_thorough)
    if cheaper:
        width, inputs = runs.x.shape[1], cheaper.with_means(runs.x)
        runs = Runs(inputs, runs.y - (base := inputs[:, -1]), runs.weight)
        candidates = _of_cheaper(runs, usual_noise, cheaper, width)
    for candidate in candidates:
        if usual_noise or _miss(candidate.interpolant) < _MOST_MISS:
            judged.append((candidate, _held_out(candidate, runs, folds)))
        if deadline and deadline.seconds_left <= 0:
            break
    if not judged:
        rough = Form(Lens.plain(runs.x.shape[1]), 0.5, 0.0)
        judged = [(candidate := _plain(rough, runs, rough.best_fit(runs)), _held_out(candidate, runs, folds))]

    errors: Float[np.ndarray, "runs candidates"] = np.transpose([runs.y - c.mean_and_variance()[0] for _, c in judged])
    shares, members, parts = least_squares_weights(errors, runs.weight), [], []
    if cheaper:
        # A few costly runs leave too few to refit with, so there the evidence decides.
        trust = len(folds) ** 2 / (len(folds) ** 2 + _EVEN_RUNS**2)
        shares = trust * shares + (1 - trust) * softmax([2 * candidate.evidence for candidate, _ in judged])
        shares = np.where(shares > 0.03, shares, 0) / shares[shares > 0.03].sum()
    for (candidate, held_out), share in zip(judged, shares, strict=True):
        if share:
            inflation = _likeliest_inflation(held_out, runs.y, usual=2)
            members.append(changed(candidate.interpolant, inflation=inflation))
            parts.append((share * held_out.shares, held_out.means, inflation * held_out.variances))
    held_out = Components(*map(np.vstack, zip(*parts, strict=True)))
    # The members' disagreement now holds some of the error that each was widened for.
    factor = np.clip(_likeliest_inflation(held_out, runs.y, usual=1), 0.5, 1)
    members = [changed(member, inflation=factor * member.inflation) for member in members]
    held_out = held_out._replace(variances=factor * held_out.variances)
    noise = shares[shares > 0] @ [member.inflation * _noise_of(member) for member in members]
    mean, variance = held_out.mean_and_variance()
    return Judged(Ensemble(tuple(members), shares[shares > 0], cheaper), float(noise), (base + mean, variance))
