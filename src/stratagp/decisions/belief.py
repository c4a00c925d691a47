"""What the runs say about one outcome: a mixture of models, each of which is an exact GP on a view of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Rows
from stratagp.core.arrays import row_blocks
from stratagp.decisions.space import Column
from stratagp.encoding.target_scale import TargetScale
from stratagp.gp import Posterior
from stratagp.likelihoods.mixtures import NormalMixture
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

    def __call__(self, x: Rows) -> Prediction:
        means, variances = np.stack([posterior.marginals(x) for posterior in self.posteriors], axis=1)
        return Prediction(means, np.sqrt(variances), self.shares)

    @property
    def noise(self) -> float:
        return float(self.shares[:, 0] @ [posterior.kernel.noise for posterior in self.posteriors])

    def to_model(self, values: float | Column) -> Column:
        return self.scale.to_model(np.reshape(values, (-1, 1)))[:, 0]

    def to_units(self, values: Column) -> Column:
        return self.scale.to_units(values[:, None])[:, 0]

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

    def _mixture(self, x: Rows, block: slice) -> NormalMixture:
        # A mixture is even, so each model is repeated by its share.
        counts, (means, stds, _) = np.round(self.shares[:, 0] / self.shares.min()).astype(int), self(x[block])
        variances = stds**2 + [[posterior.kernel.noise] for posterior in self.posteriors]
        return NormalMixture(*(part.repeat(counts, axis=0).T[:, None] for part in (means, variances)))

    def distribution(self, x: Rows) -> PredictiveDistribution:
        """Of a measurement, in the user's units."""
        return PredictiveDistribution(row_blocks(len(x), 4096), partial(self._mixture, x), self.scale)
