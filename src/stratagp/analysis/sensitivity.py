"""How uncertain inputs pass through a model: Sobol indices, and the distribution of its output."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import stats

from stratagp.analysis.distributions import Factor, Scores, even_scores, factors_of, rows_at
from stratagp.analysis.estimate import Estimate
from stratagp.analysis.rare_events import LEAST_CHANCE, proposal_for
from stratagp.common.checks import check_level
from stratagp.common.errors import FitWarning, InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import resolve_name
from stratagp.common.shapes import Column, Rows
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.targets import Counts, Labels
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.fitted import FittedModel
from stratagp.likelihoods.linked import Linked
from stratagp.models.collapsed import CollapsedGP
from stratagp.models.functions import Draws, draws_of
from stratagp.models.stack import Stack

ByDraw = Float[np.ndarray, "draws points"]
# Each round draws its own points and functions, so that an interval includes the sampling error of both.
_ROUNDS, _EMULATOR_ROUNDS, _N_DRAWS, _DRAWN_POINTS = 4, 12, 16, 512
_RARE_POINTS = 2048
# The number of points from which the Sobol indices of the predictive mean are estimated. An emulator is accurate enough
# to benefit from more.
_MEAN_POINTS, _EMULATOR_MEAN_POINTS = 1024, 4096
# A smaller probability is estimated by importance sampling, since too few random points would hit the event.
_RARE = 0.05
_NOTABLE_FAILURES = 0.002


@dataclass(frozen=True)
class _Output:
    """One output of a model, as a function of standard normal scores that stand for the inputs."""

    fitted: FittedModel
    factors: list[Factor]
    place: int
    seed: int

    def rows(self, scores: Scores) -> Rows:
        return rows_at(scores, self.factors)

    def designs(self, count: int, generator: np.random.Generator) -> list[Rows]:
        """Return Saltelli's designs: two samples A and B, and then A with each factor in turn from B."""
        a, b = map(self.rows, np.hsplit(even_scores(count, 2 * len(self.factors), generator), 2))
        return [a, b, *(np.where(np.isin(np.arange(a.shape[1]), factor.features), b, a) for factor in self.factors)]

    def rounds(self, by_member: bool = False) -> Iterator[Draws]:
        """Yield one set of function draws for each round of the estimate.

        With `by_member`, each set of a default regressor is drawn from just one of the deep GPs that it averages.
        """
        model = self.fitted.model
        models = [model] * (_EMULATOR_ROUNDS if isinstance(model, CollapsedGP) else _ROUNDS)
        if by_member and isinstance(model, Stack) and not isinstance(self.fitted.targets, Labels):
            members = model.single_members()
            models = [*members] * -(-_ROUNDS // len(members))
        for own, seed in zip(models, np.random.default_rng(self.seed).integers(2**31, size=len(models)), strict=True):
            yield draws_of(own, _N_DRAWS, int(seed))

    def values(self, draws: Draws, x: Rows) -> ByDraw:
        scale = self.fitted.latent_scale
        values = scale.clipped(scale.to_units(draws.values(x)))[..., self.place]
        return np.exp(values) if isinstance(self.fitted.targets, Counts) else values

    def rare_chances(self, threshold: float, side: int) -> Float[np.ndarray, "2 draws"]:
        """Estimate each function draw's probability of passing the threshold on this `side`.

        The first row counts all inputs, and the second only runs that do not fail.
        """
        generator, first, chances = np.random.default_rng([self.seed, 1]), next(self.rounds()), []
        proposal = proposal_for(
            lambda scores: side * (self.values(first, self.rows(scores)) - threshold), len(self.factors), generator
        )
        for draws in self.rounds():
            scores, weights = proposal.sample(_RARE_POINTS, generator)
            happens = side * (self.values(draws, x := self.rows(scores)) - threshold) > 0
            chances.append([happens @ weights, happens @ (weights * (1 - self.fitted.chance_of_failure(x)))])
        return np.hstack(chances)


@dataclass(frozen=True)
class Sensitivity:
    """How a model's noise-free output varies with uncertain inputs, in its own units.

    Each interval includes the model's uncertainty about the function.

    Attributes:
        first: for each input's name, the share of the output's variance that it explains alone.
        total: for each input's name, the share that it explains alone or in interaction with others.
        samples: the output at random inputs under each draw of the function, of shape (draws, points).
        chance_of_failure: the probability that a run gives no result, which is zero unless some failed in training.
            Where runs fail the output is extrapolated, so the intervals of `chance_above` and `chance_below` allow for
            any output there.
    """

    first: dict[str, Estimate]
    total: dict[str, Estimate]
    samples: ByDraw = field(repr=False)
    level: float
    chance_of_failure: Estimate
    _output: _Output = field(repr=False)
    _failure_chances: ByDraw = field(repr=False)  # at each sample

    @property
    def mean(self) -> Estimate:
        """The output's mean over the inputs."""
        return Estimate.of(self.samples.mean(axis=1), self.level)

    @property
    def std(self) -> Estimate:
        """The output's standard deviation over the inputs."""
        return Estimate.of(self.samples.std(axis=1), self.level)

    def quantile(self, q: float) -> Estimate:
        """Estimate a quantile of the output.

        Args:
            q: the share of the outputs that lie below it.

        Returns:
            The quantile, with its interval.
        """
        return Estimate.of(np.quantile(self.samples, q, axis=1), self.level)

    def _chance(self, threshold: float, side: int) -> Estimate:
        happens, failure = side * (self.samples - threshold) > 0, self.chance_of_failure
        chances = np.array([happens.mean(axis=1), np.mean(happens * (1 - self._failure_chances), axis=1)])
        with one_blas_thread():
            if chances[0].mean() < _RARE:
                chances = self._output.rare_chances(threshold, side)
            elif chances[0].mean() > 1 - _RARE:
                # Use the opposite event, which is rare. It must include values equal to the threshold, such as those on
                # a bound.
                others = self._output.rare_chances(np.nextafter(threshold, side * np.inf), -side)
                chances = np.maximum([[1], [1 - failure]] - others, 0)
        anywhere, known = (Estimate.of(own.clip(0, 1), self.level, np.median(own)) for own in chances)
        upper = max(anywhere.upper, known.upper + failure.upper, LEAST_CHANCE)
        # The output of a failed run is unknown, so at least half of them are counted as passing the threshold.
        value = max(anywhere, known + failure / 2)
        return Estimate.between(min(value, 1), min(known.lower, 1 - LEAST_CHANCE), min(upper, 1))

    def chance_above(self, threshold: float) -> Estimate:
        """Estimate the chance that the output lies above a threshold. Chances down to 1e-7 are measured.

        Args:
            threshold: in the output's units.

        Returns:
            The chance, with its interval.
        """
        return self._chance(threshold, 1)

    def chance_below(self, threshold: float) -> Estimate:
        """Estimate the chance that the output lies below a threshold. Chances down to 1e-7 are measured.

        Args:
            threshold: in the output's units.

        Returns:
            The chance, with its interval.
        """
        return self._chance(threshold, -1)


def _place(fitted: FittedModel, target: Any) -> int:
    names = [*map(str, fitted.labels.classes if isinstance(fitted.targets, Labels) else fitted.targets.names)]
    if target is None and len(names) > 1:
        raise InputError(f"Name the target or class to study: one of {listed([*map(quoted, names)])}.")
    return 0 if target is None else names.index(resolve_name(str(target), names))


def _indices(f: Float[np.ndarray, "designs draws points"]) -> Float[np.ndarray, "2 draws columns"]:
    """Return the first-order and the total indices, from the values at Saltelli's designs."""
    if len(f) == 3:  # A lone factor explains all of the variance, and SciPy fails on it.
        return np.ones((2, f.shape[1], 1))
    # SciPy centres the values in place.
    found = stats.sobol_indices(func={"f_A": f[0].copy(), "f_B": f[1].copy(), "f_AB": f[2:].copy()}, n=f.shape[2])
    return np.reshape([found.first_order, found.total_order], (2, f.shape[1], -1))


def _failure_shares(fitted: FittedModel, x: Rows, generator: np.random.Generator) -> Column:
    """Return the expected share of the rows x that fail, under each posterior draw of the failure model."""
    if not (gp := fitted.failures):
        return np.zeros(1)
    drawn = gp.marginals(x)[0] + gp.deviations(_N_DRAWS * _EMULATOR_ROUNDS, generator)(x)
    return stats.norm.cdf(drawn / np.sqrt(gp.kernel.noise)).mean(axis=1)


def sensitivity(
    model: GPEstimator, inputs: Any, *, target: Any = None, level: float = 0.95, random_state: Any = 0
) -> Sensitivity:
    """Compute first-order and total Sobol indices, and the output's distribution, when the inputs are uncertain.

    Args:
        model: a fitted estimator.
        inputs: for each input's name, `(low, high)` for a uniform distribution, a distribution of `scipy.stats`, a
            list of equally likely values, or one fixed value. These vary independently. Or a frame of samples, such
            as `infer_parameters` gives, whose rows keep their correlations. Its columns share one index, under their
            names joined by ", ". An input that is left out varies as it did in training.
        target: which of several targets to study, or which class's probability.
        level: the probability that each interval holds.
        random_state: the seed of the sampling.

    Returns:
        The indices, and the output's mean, quantiles and chances of passing a threshold, each with an interval.
    """
    fitted, generator = fitted_model(model), np.random.default_rng([seed := seed_from(random_state), 2])
    check_level("An interval's level", level)
    if isinstance(fitted.model.likelihood, Linked) and not isinstance(fitted.targets, Labels):
        raise InputError("Sensitivity is for plain targets, not for one with exposure, trials, event or a period.")
    place = _place(fitted, target)
    if not (output := _Output(fitted, factors_of(fitted, inputs, place), place, seed)).factors:
        raise InputError("This model uses none of its inputs.")
    n_points = _EMULATOR_MEAN_POINTS if isinstance(fitted.model, CollapsedGP) else _MEAN_POINTS
    designs, quick = output.designs(n_points, generator), fitted.with_few_draws()
    if fitted.known_rows:
        fitted.known_rows.warn_of_rows_beyond(designs[0], fitted.inputs)
    if (failure := Estimate.of(_failure_shares(fitted, designs[0], generator), level)) > _NOTABLE_FAILURES:
        warnings.warn(
            f"About {failure:.1%} of runs at these inputs would fail. The indices, the mean and the quantiles "
            "extrapolate the output there. The interval of each chance allows for any output there.",
            FitWarning,
            stacklevel=2,
        )
    # Function draws are rougher than the true function, so they give only the intervals. The estimates use the mean.
    of_mean = _indices(quick.means(np.vstack(designs))[:, output.place].reshape(len(designs), 1, -1))
    of_draws = []
    samples = []
    fails = []
    for draws in output.rounds(by_member=True):
        designs = output.designs(_DRAWN_POINTS, generator)
        values = np.array(np.hsplit(output.values(draws, np.vstack(designs)), len(designs)))
        of_draws.append(_indices(values))
        samples.append(np.hstack([*values[:2]]))
        fails.append(np.broadcast_to(fitted.chance_of_failure(np.vstack(designs[:2])), samples[-1].shape))
    first, total = (
        {
            factor.name: Estimate.of(np.clip(drawn[:, place], 0, 1), level, np.clip(centres[0, place], 0, 1))
            for place, factor in enumerate(output.factors)
        }
        for centres, drawn in zip(of_mean, np.concatenate(of_draws, axis=1), strict=True)
    )
    return Sensitivity(first, total, np.vstack(samples), level, failure, output, np.vstack(fails))
