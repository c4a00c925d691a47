"""Predictions for a rating, or any other target with a few evenly spaced values."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Cells, Column, PerOutput
from stratagp.likelihoods.mixtures import Components, Mixture


@dataclass(frozen=True)
class RoundedMixture(Mixture):
    """The distribution of one target that follows `inner`, and is then rounded to whole steps from an `origin`.

    The mean and the variance are those before rounding, so that they change smoothly with the inputs.
    """

    inner: Mixture
    origin: PerOutput
    step: PerOutput

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        return self.origin + self.step * np.rint((values - self.origin) / self.step)

    def _edge(self, values: np.ndarray, side: int) -> np.ndarray:
        """Return the largest unrounded value that rounds to at most `values`, for `side` 1.

        For `side` -1, return the smallest that rounds to at least `values`.
        """
        return self._rounded(values - side * 0.499_999 * self.step) + side * self.step / 2

    def draw_moments(self) -> tuple[Components, Components]:
        return self.inner.draw_moments()

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Column:
        """Spread each value's probability evenly over its step, so that it can be compared with a density."""
        below, above = (self.inner.cdf(y + side * self.step / 2) for side in (-1, 1))
        density = np.where(censoring, np.where(censoring < 0, above, 1 - below), (above - below) / self.step)
        return np.log(np.maximum(density[:, 0], np.finfo(float).eps))

    def chance_between(self, low: PerOutput, high: PerOutput) -> Column:
        return self.inner.chance_between(self._edge(low, -1), self._edge(high, 1))

    def cdf(self, y: Cells) -> Cells:
        return self.inner.cdf(self._edge(y, 1))

    def quantile(self, level: float) -> Cells:
        return self._rounded(self.inner.quantile(level))

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        return self._rounded(self.inner.sample(count, generator))
