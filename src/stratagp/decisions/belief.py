"""The posterior for one outcome: an equally weighted mixture of exact GPs, one for each sample of hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr

from stratagp.common.shapes import Rows
from stratagp.core.arrays import row_blocks
from stratagp.core.parameters import replace as changed
from stratagp.decisions.space import Column
from stratagp.encoding.target_scale import TargetScale
from stratagp.gp import Posterior
from stratagp.gp.averaging import marginals_around
from stratagp.gp.chances import probits
from stratagp.likelihoods.mixtures import Mixture, NormalMixture
from stratagp.likelihoods.single_targets import SuccessMixture
from stratagp.models import PredictiveDistribution

ByModel = Float[np.ndarray, "models points"]
# The features of some points, followed by those of any copies whose inputs are shifted within their tolerances.
Around = Float[np.ndarray, "1+shifts points width"]
_SEARCH_MODELS = 6


class Normals(NamedTuple):
    """An equally weighted mixture of normal distributions for each point."""

    means: ByModel
    stds: ByModel

    @property
    def mean(self) -> Column:
        return self.means.mean(axis=0)

    @property
    def variance(self) -> Column:
        return np.mean(self.stds**2, axis=0) + self.means.var(axis=0)

    def as_one(self) -> "Normals":
        """Replace each mixture by one normal with the same mean and variance."""
        return Normals(self.mean[None], np.sqrt(self.variance)[None])


class Prediction(NamedTuple):
    """The prediction of one outcome at some points, on the model's standardised scale."""

    expected: Normals  # The noise-free outcome, averaged over any shifts of the inputs within their tolerances.
    moves: ByModel  # The std of the change in `expected.means` that one more run at each point would cause.
    scattered: Normals  # The noise-free outcome, with a component for each model and each shift of the inputs.
    noise: Float[np.ndarray, "#models 1"]  # The variance that a measurement adds to `scattered`.

    def once_measured(self) -> "Prediction":
        """Return the distribution of the posterior means after one more run at each point.

        If the noise is large, the means hardly move, so that repeating a run is expected to gain little.
        """
        return self._replace(expected=Normals(self.expected.means, self.moves))

    @property
    def measured(self) -> Normals:
        """The distribution of one run's measurement, including the noise."""
        return Normals(self.scattered.means, np.sqrt(self.scattered.stds**2 + self.noise))


@dataclass(frozen=True, eq=False)
class Belief:
    """The posterior for one outcome, as an equally weighted mixture of exact GPs."""

    posteriors: tuple[Posterior, ...]
    # The GP with the most probable hyperparameters and no hidden layer, which is used to compare models.
    peak: Posterior
    scale: TargetScale
    is_outlier: Bool[np.ndarray, " runs"]  # Marks the results that were left out.
    runs: Int[np.ndarray, " some"]  # The indices of the runs that the GPs are conditioned on, in the GPs' order.
    is_binary: bool = False  # For a pass-or-fail outcome, a run passes if the function plus its noise is above zero.

    @property
    def noises(self) -> Float[np.ndarray, "models 1"]:
        """Each GP's noise variance."""
        return np.array([[posterior.kernel.noise] for posterior in self.posteriors])

    def __call__(self, x: Rows) -> Normals:
        """Predict the noise-free outcome at the features x. For a pass-or-fail outcome, the noise is included."""
        means, variances = np.stack([posterior.marginals(x) for posterior in self.posteriors], axis=1)
        return Normals(means, np.sqrt(variances + self.noises * self.is_binary))

    def predict(self, around: Around, aim: float | None = None) -> Prediction:
        """Predict the outcome at some points, averaged over shifts of their inputs within the tolerances.

        `around` holds the points, and then any shifted copies. If the goal is to reach a value, `aim` is that value on
        the model's scale, and the distances from it are averaged instead of the outcomes.
        """
        noises = self.noises * (not self.is_binary)
        if len(around) == 1:
            exact = self(around[0])
            return Prediction(exact, exact.stds**2 / np.sqrt(exact.stds**2 + self.noises), exact, noises)
        means, variances, shared = np.stack([marginals_around(gp, around) for gp in self.posteriors], axis=1)
        variances, means = variances + (self.noises - noises)[..., None], means[:, 1:]
        if aim is None:
            averages = self.scale.to_model(self.scale.to_units(means[..., None]).mean(axis=1))[..., 0]
        else:
            # Average the distance from the aim, so that errors on opposite sides of it do not cancel.
            averages = aim + np.copysign(np.abs(means - aim).mean(axis=1), means.mean(axis=1) - aim)
        # A run at a point reveals only the part of the average that is correlated with f at that point.
        shared = np.abs(shared[:, 1:].mean(axis=1)) + 1e-14
        scattered = Normals(*(part.reshape(-1, part.shape[2]) for part in (means, np.sqrt(variances[:, 1:]))))
        expected, moves = (
            Normals(averages, shared / np.sqrt(variances[:, 0])),
            shared / np.sqrt(variances[:, 0] + noises),
        )
        return Prediction(expected, moves, scattered, noises.repeat(len(around) - 1, axis=0))

    def thinned(self, count: int = _SEARCH_MODELS) -> Self:
        """Return a copy with only `count` of the GPs, which is enough to rank the many points of a search."""
        places = np.unique(np.linspace(0, len(self.posteriors) - 1, count).round().astype(int))
        return replace(self, posteriors=tuple(self.posteriors[index] for index in places))

    def to_model(self, values: float | Column) -> Column:
        """Convert values from the user's units to the model's standardised scale."""
        return self.scale.to_model(np.reshape(values, (-1, 1)))[:, 0]

    def limits(self, low: float, high: float) -> Column:
        """Convert an outcome's limits to the model's scale, with ±1e100 in place of an open side."""
        if self.is_binary:
            allows_fail, allows_pass = (low <= value <= high for value in (0, 1))
            return np.array([-1e100 * allows_fail, 1e100 * allows_pass])
        return self.to_model(np.clip([low, high], -1e100, 1e100))

    def mean_log_density(self, is_judged: Bool[np.ndarray, " runs"]) -> float:
        """Return the joint log density of the marked runs' results given all others, divided by their number.

        It is computed in the user's units, under the most probable GP.
        """
        gp, others = self.peak, np.flatnonzero(~is_judged[self.runs])
        given = changed(gp, x=gp.x[others], sites=gp.sites.take(others), prepared=None)
        total = gp.solution.log_evidence - (given.solution.log_evidence if len(others) else 0)
        slopes = self.scale.slope(np.delete(gp.sites.targets, others)[:, None])
        return (total - np.log(slopes).sum()) / len(slopes) if len(slopes) else -np.inf

    def supposing(self, x: Rows, y: Column) -> Self:
        """Condition every GP on the extra results y at the features x, without refitting hyperparameters."""
        return replace(self, posteriors=tuple(posterior.supposing(x, y) for posterior in self.posteriors))

    def _any_posterior(self, generator: np.random.Generator) -> Posterior:
        return self.posteriors[generator.integers(len(self.posteriors))]

    def fantasy(self, generator: np.random.Generator) -> Self:
        """Pick one GP at random, and condition it on a draw of the noise-free values at its runs."""
        return replace(self, posteriors=(self._any_posterior(generator).fantasy(generator),))

    def function_draw(self, generator: np.random.Generator) -> Callable[[Rows], Column]:
        """Draw one whole function from a GP that is picked at random."""
        posterior = self._any_posterior(generator)
        deviations = posterior.deviations(1, generator)
        return lambda x: posterior.marginals(x)[0] + deviations(x)[0]

    def _mixture(self, around: Around, block: slice) -> Mixture:
        """Return the distribution of a measurement for one block of the points, on the model's scale."""
        copies = around[1:, block] if len(around) > 1 else around[:, block]
        if self.is_binary:
            chances = np.mean([ndtr(probits(self.peak, x)) for x in copies], axis=0)[:, None, None].clip(1e-9, 1 - 1e-9)
            return SuccessMixture(np.ones_like(chances), chances, np.full_like(chances, 0.5))
        means, stds = np.concatenate([self(x) for x in copies], axis=1)
        return NormalMixture(means.T[:, None], (stds**2 + np.tile(self.noises, (len(copies), 1))).T[:, None])

    def distribution(self, around: Around) -> PredictiveDistribution:
        """Return the distribution of a measurement at each point, in the user's units."""
        return PredictiveDistribution(row_blocks(around.shape[1], 4096), partial(self._mixture, around), self.scale)
