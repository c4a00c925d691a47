"""Predictive distributions for a target with bounds. Any probability beyond a bound is moved onto it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Cells, PerOutput
from stratagp.encoding.bounds import Bounds
from stratagp.likelihoods.mixtures import Components, Mixture, NormalMixture
from stratagp.likelihoods.transformed import TransformedMixture

# If the bounds hold less probability than this, the CRPS is computed without clipping. Its error is about the square of
# that probability.
_NEGLIGIBLE_PILE = 0.01
# A prediction far beyond a bound keeps at least this share of its variance, since no data can confirm a normal's far
# tail. That is as if one such value in 400 could still land a standard deviation inside the bound.
_LEAST_KEPT_VARIANCE = 1 / 400


@dataclass(frozen=True)
class BoundedMixture(Mixture):
    """The distribution of clip(y, low, high), where y follows `inner`."""

    inner: NormalMixture | TransformedMixture
    bounds: Bounds

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values, self.bounds.low, self.bounds.high)

    def draw_moments(self) -> tuple[Components, Components]:
        unclipped, variance = self.inner.draw_moments()
        shift, least = np.zeros(()), _LEAST_KEPT_VARIANCE * variance
        for edge, side in ((self.bounds.low, -1), (self.bounds.high, 1)):
            if np.isfinite(edge).any():
                first, second = self.inner.overshoot(edge, side)
                to_edge = np.where(np.isinf(edge), 0, edge)[:, None] - unclipped
                shift, variance = shift - side * first, variance - second - 2 * side * to_edge * first
        return unclipped + shift, np.maximum(variance - shift**2, least)

    def counted(self, y: Cells) -> Bool[np.ndarray, "rows outputs"]:
        return self.inner.counted(y)

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        """Return each row's log density. A value on a bound must be marked as censored.

        A value beyond a given bound is impossible. Beyond one that was only inferred, it keeps its unclipped density.
        """
        is_beyond = ((y < self.bounds.low) & (censoring <= 0)) | ((y > self.bounds.high) & (censoring >= 0))
        return np.where(np.any(is_beyond & self.bounds.is_given, axis=1), -np.inf, self.inner.log_prob(y, censoring))

    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        least, most, *_ = self.bounds
        chance = self.inner.chance_between(np.where(low <= least, -np.inf, low), np.where(high >= most, np.inf, high))
        return chance * np.all((low <= most) & (high >= least))

    def cdf(self, y: Cells) -> Cells:
        return np.where(y < self.bounds.low, 0, np.where(y >= self.bounds.high, 1, self.inner.cdf(y)))

    def quantile(self, level: float) -> Cells:
        return self._clipped(self.inner.quantile(level))

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        return self._clipped(self.inner.sample(count, generator))

    def crps(self, y: Cells) -> Cells:
        piled = self.inner.cdf(self.bounds.low[None]) + 1 - self.inner.cdf(self.bounds.high[None])
        if np.all(is_clear := piled < _NEGLIGIBLE_PILE):
            return self.inner.crps(y)
        return np.where(is_clear, self.inner.crps(y), super().crps(y))
