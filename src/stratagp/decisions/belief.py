"""What the runs say about one outcome: a mixture of models, each of which is an exact GP on a view of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from stratagp.core.linalg import inverse_factor
from stratagp.decisions.space import Column
from stratagp.encoding.target_scale import TargetScale
from stratagp.fitting.members.evidence import Hyperparameters, Observations
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.models import PredictiveDistribution
from stratagp.models.views import Features, Rows

_N_WAVES = 1024
# That of a value which is only supposed. With more, a noisy objective would get the same point again.
_SUPPOSED_NOISE = 1e-6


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

    def as_one_normal(self) -> "Prediction":
        return Prediction(self.mean[None], np.sqrt(self.variance)[None], np.ones((1, 1)))


@dataclass(frozen=True, eq=False)
class Posterior:
    view: Callable[[Rows], Features]
    kernel: Hyperparameters
    x: Rows
    y: Column
    weight: Column

    def _observations(self, x: Rows) -> Observations:
        return Observations(self.view(x), x[:, :0], np.full(len(x), np.inf))

    @cached_property
    def _rows(self) -> Observations:
        return self._observations(self.x)._replace(weight=self.weight)

    @cached_property
    def _whitener(self) -> Float[np.ndarray, "rows rows"]:
        return inverse_factor(self.kernel.with_noise(self._rows))

    def marginals(self, x: Rows) -> tuple[Column, Column]:
        """The mean and the standard deviation."""
        white = self._whitener @ self.kernel.covariance(self._rows, new := self._observations(x))
        variance = self.kernel.variances(new) - np.sum(white**2, axis=0)
        return (self._whitener @ self.y) @ white, np.sqrt(np.maximum(variance, 1e-14))

    def supposing(self, x: Rows, y: Column) -> Self:
        weight = np.r_[self.weight, np.full(len(y), max(self.kernel.noise / _SUPPOSED_NOISE, 1))]
        return replace(self, x=np.vstack([self.x, x]), y=np.r_[self.y, y], weight=weight)

    def function_draw(self, generator: np.random.Generator) -> Callable[[Rows], Column]:
        """A draw from the prior, by random features, which is moved to pass by the runs (Wilson et al. 2020)."""
        kernel, df, (stationary, linear) = self.kernel, 2 * self.kernel.smoothness, self._rows.features
        waves = generator.normal(size=(stationary.shape[1], _N_WAVES)) / np.sqrt(generator.chisquare(df, _N_WAVES) / df)
        phases, slopes = generator.uniform(0, 2 * np.pi, _N_WAVES), generator.normal(size=1 + linear.shape[1])
        heights = np.sqrt(2 * kernel.variance / _N_WAVES) * generator.normal(size=_N_WAVES)

        def prior(rows: Observations) -> Column:
            scaled = kernel.scaled(rows.features)
            return np.cos(scaled.stationary @ waves + phases) @ heights + scaled.linear @ slopes[1:] + slopes[0]

        missed = self.y - generator.normal(prior(self._rows), np.sqrt(kernel.noise / self.weight))
        weights = self._whitener.T @ (self._whitener @ missed)
        return lambda x: prior(new := self._observations(x)) + weights @ kernel.covariance(self._rows, new)


@dataclass(frozen=True, eq=False)
class Belief:
    posteriors: tuple[Posterior, ...]
    shares: Float[np.ndarray, "models 1"]
    scale: TargetScale
    is_wild: Bool[np.ndarray, " runs"]  # the results that are set aside

    def __call__(self, x: Rows) -> Prediction:
        means, stds = np.stack([posterior.marginals(x) for posterior in self.posteriors], axis=1)
        return Prediction(means, stds, self.shares)

    @property
    def noise(self) -> float:
        return float(self.shares[:, 0] @ [posterior.kernel.noise for posterior in self.posteriors])

    def to_model(self, values: float | Column) -> Column:
        return self.scale.to_model(np.reshape(values, (-1, 1)))[:, 0]

    def to_units(self, values: Column) -> Column:
        return self.scale.to_units(values[:, None])[:, 0]

    def supposing(self, x: Rows, y: Column) -> Self:
        return replace(self, posteriors=tuple(posterior.supposing(x, y) for posterior in self.posteriors))

    def function_draw(self, generator: np.random.Generator) -> Callable[[Rows], Column]:
        return self.posteriors[generator.choice(len(self.posteriors), p=self.shares[:, 0])].function_draw(generator)

    def _mixture(self, x: Rows, block: slice) -> NormalMixture:
        # A mixture is even, so each model is repeated by its share.
        counts, (means, stds, _) = np.round(self.shares[:, 0] / self.shares.min()).astype(int), self(x[block])
        variances = stds**2 + [[posterior.kernel.noise] for posterior in self.posteriors]
        return NormalMixture(*(part.repeat(counts, axis=0).T[:, None] for part in (means, variances)))

    def distribution(self, x: Rows) -> PredictiveDistribution:
        """Of a measurement, in the user's units."""
        blocks = [slice(start, min(start + 4096, len(x))) for start in range(0, len(x), 4096)]
        return PredictiveDistribution(blocks, partial(self._mixture, x), self.scale)
