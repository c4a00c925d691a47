"""Predictions for an angle, in radians."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from stratagp.common.shapes import Cells, PerOutput
from stratagp.likelihoods.mixtures import Components, Mixture, NormalMixture

_TURN = 2 * np.pi


@dataclass(frozen=True)
class WrappedMixture(Mixture):
    """An angle's distribution. The circle is cut opposite each row's mean, and `cdf` and `quantile` run from there."""

    inner: NormalMixture

    def _nearest(self, y: Cells) -> Cells:
        """Move each angle by whole turns to lie nearest to its row's mean."""
        return y - _TURN * np.rint((y - self.mean()) / _TURN)

    def draw_moments(self) -> tuple[Components, Components]:
        return self.inner.draw_moments()

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        return logsumexp([self.inner.log_prob(self._nearest(y) + turns * _TURN) for turns in (-1, 0, 1)], axis=0)

    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        """Return the probability of the arc that runs upwards from `low` to `high`."""
        if high - low >= _TURN:
            return np.ones(len(self.mean()))
        start, end = self._nearest(low[None]), self._nearest(high[None])
        return (self.inner.cdf(end) - self.inner.cdf(start) + (end < start))[:, 0]

    def cdf(self, y: Cells) -> Cells:
        return self.inner.cdf(self._nearest(y))

    def quantile(self, level: float) -> Cells:
        mean = self.mean()
        return mean + np.clip(self.inner.quantile(level) - mean, -0.999 * np.pi, 0.999 * np.pi)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        return self.inner.sample(count, generator)

    def crps(self, y: Cells) -> Cells:
        return self.inner.crps(self._nearest(y))
