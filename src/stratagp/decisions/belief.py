"""What the runs say about one outcome: a mixture of models, each of which is an exact GP on a view of them."""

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
from stratagp.gp.chances import probits
from stratagp.likelihoods.mixtures import Mixture, NormalMixture
from stratagp.likelihoods.single_targets import SuccessMixture
from stratagp.models import PredictiveDistribution


class Prediction(NamedTuple):
    """Of the noise-free outcome, on the model's scale: a normal for each model."""

    means: Float[np.ndarray, "models points"]
    stds: Float[np.ndarray, "models points"]
    shares: Float[np.ndarray, "models 1"]

    @property
    def mean(self) -> Column:
        return np.sum(self.shares * self.means, axis=0)

    @property
    def variance(self) -> Column:
        return np.sum(self.shares * (self.stds**2 + (self.means - self.mean) ** 2), axis=0)

    def once_measured(self, noise: float) -> "Prediction":
        """Of the means after one more run. Under much noise they hardly move, so a repeat is worth little."""
        return self._replace(stds=self.stds**2 / np.sqrt(self.stds**2 + noise))

    def as_one_normal(self) -> "Prediction":
        return Prediction(self.mean[None], np.sqrt(self.variance)[None], np.ones((1, 1)))


@dataclass(frozen=True, eq=False)
class Belief:
    posteriors: tuple[Posterior, ...]
    shares: Float[np.ndarray, "models 1"]
    scale: TargetScale
    is_outlier: Bool[np.ndarray, " runs"]  # the results that are set aside
    runs: Int[np.ndarray, " some"]  # that the posteriors have seen, in their order
    is_binary: bool = False  # then a run passes where the function, with its noise, lies above zero

    def __call__(self, x: Rows) -> Prediction:
        means, variances = np.stack([posterior.marginals(x) for posterior in self.posteriors], axis=1)
        return Prediction(means, np.sqrt(variances + self.noise * self.is_binary), self.shares)

    @property
    def noise(self) -> float:
        return float(self.shares[:, 0] @ [posterior.kernel.noise for posterior in self.posteriors])

    def to_model(self, values: float | Column) -> Column:
        return self.scale.to_model(np.reshape(values, (-1, 1)))[:, 0]

    def limits(self, low: float, high: float) -> Column:
        """On the model's scale, where ±1e100 stands for an open side."""
        if self.is_binary:
            allows_fail, allows_pass = (low <= value <= high for value in (0, 1))
            return np.array([-1e100 * allows_fail, 1e100 * allows_pass])
        return self.to_model(np.clip([low, high], -1e100, 1e100))

    def mean_log_density(self, is_judged: Bool[np.ndarray, " runs"]) -> float:
        """Of some runs' results given all others, in the user's units, under the exact GP."""
        gp, others = self.posteriors[0], np.flatnonzero(~is_judged[self.runs])
        given = changed(gp, x=gp.x[others], sites=gp.sites.take(others), prepared=None)
        total = gp.solution.log_evidence - (given.solution.log_evidence if len(others) else 0)
        slopes = self.scale.slope(np.delete(gp.sites.targets, others)[:, None])
        return (total - np.log(slopes).sum()) / len(slopes) if len(slopes) else -np.inf

    def supposing(self, x: Rows, y: Column) -> Self:
        return replace(self, posteriors=tuple(posterior.supposing(x, y) for posterior in self.posteriors))

    def _any_posterior(self, generator: np.random.Generator) -> Posterior:
        return self.posteriors[generator.choice(len(self.posteriors), p=self.shares[:, 0])]

    def fantasy(self, generator: np.random.Generator) -> Self:
        return replace(self, posteriors=(self._any_posterior(generator).fantasy(generator),), shares=np.ones((1, 1)))

    def function_draw(self, generator: np.random.Generator) -> Callable[[Rows], Column]:
        posterior = self._any_posterior(generator)
        deviations = posterior.deviations(1, generator)
        return lambda x: posterior.marginals(x)[0] + deviations(x)[0]

    def _mixture(self, x: Rows, block: slice) -> Mixture:
        if self.is_binary:
            chances = ndtr(probits(self.posteriors[0], x[block]))[:, None, None].clip(1e-9, 1 - 1e-9)
            return SuccessMixture(np.ones_like(chances), chances, np.full_like(chances, 0.5))
        # A mixture is even, so each model is repeated by its share.
        counts, (means, stds, _) = np.round(self.shares[:, 0] / self.shares.min()).astype(int), self(x[block])
        variances = stds**2 + [[posterior.kernel.noise] for posterior in self.posteriors]
        return NormalMixture(*(part.repeat(counts, axis=0).T[:, None] for part in (means, variances)))

    def distribution(self, x: Rows) -> PredictiveDistribution:
        """Of a measurement, in the user's units."""
        return PredictiveDistribution(row_blocks(len(x), 4096), partial(self._mixture, x), self.scale)

    def held_out(self) -> PredictiveDistribution:
        """Of each of `runs`, given the others, under the exact GP."""
        mixture = NormalMixture(*(part[:, None, None] for part in self.posteriors[0].leave_one_out()))
        return PredictiveDistribution([slice(0, len(self.runs))], lambda _: mixture, self.scale)
