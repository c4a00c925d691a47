"""Predictive distributions for skewed targets, which are modelled through a shifted logarithm."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Cells, PerOutput
from stratagp.encoding.shifted_log import ShiftedLog
from stratagp.likelihoods.lognormal import curved_moments
from stratagp.likelihoods.mixtures import Components, Mixture, NormalMixture

_CRPS_NODES, _CRPS_WEIGHTS = np.polynomial.legendre.leggauss(32)


@dataclass(frozen=True)
class TransformedMixture(Mixture):
    """The distribution of `shifted_log.curve(z)`, where z follows `inner`."""

    inner: NormalMixture
    shifted_log: ShiftedLog

    def draw_moments(self) -> tuple[Components, Components]:
        means, variances = self.inner.node_means(), self.inner.node_variances()
        by_node = curved_moments(self.shifted_log, np.moveaxis(means, 1, -1), np.moveaxis(variances, 1, -1))
        (means, variances), weights = (np.moveaxis(moment, -1, 1) for moment in by_node), self.inner.node_weights
        mean = np.sum(weights * means, axis=3)
        return mean, np.sum(weights * (variances + (means - mean[..., None]) ** 2), axis=3)

    def counted(self, y: Cells) -> Bool[np.ndarray, "rows outputs"]:
        return self.inner.counted(y)

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        z, has_density = self.shifted_log.straighten(y), self.counted(y) & (censoring == 0)
        return self.inner.log_prob(z, censoring) - np.sum(np.log(self.shifted_log.slope(z)), axis=1, where=has_density)

    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        return self.inner.chance_between(self.shifted_log.straighten(low), self.shifted_log.straighten(high))

    def overshoot(self, edge: PerOutput, side: int) -> tuple[Components, Components]:
        """Return the first two moments of the excess beyond `edge`. The curve must be linear beyond that edge."""
        z = self.shifted_log.straighten(edge)
        (first, second), slope = self.inner.overshoot(z, side), self.shifted_log.slope(z)[:, None]
        return slope * first, slope**2 * second

    def cdf(self, y: Cells) -> Cells:
        return self.inner.cdf(self.shifted_log.straighten(y))

    def quantile(self, level: float) -> Cells:
        return self.shifted_log.curve(self.inner.quantile(level))

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        return self.shifted_log.curve(self.inner.sample(count, generator))

    def crps(self, y: Cells) -> Cells:
        """Return the CRPS, as its value at a central point plus the change from there to y.

        That way, only tail probabilities need to be integrated.
        """
        centre, variance = self.inner.mean_and_variance()
        scale = np.sqrt(variance)

        def tail_integral(end: Cells | float, power: int) -> Cells:
            """Integrate the tail probability to this `power` from the centre outwards, on an ever coarser grid in z."""
            total = np.zeros_like(centre)
            for node, weight in zip(_CRPS_NODES, _CRPS_WEIGHTS, strict=True):
                point = end * (node + 1) / 2
                z, width = centre + scale * np.sinh(point), weight * scale * np.cosh(point) * np.abs(end) / 2
                total += np.abs((end > 0) - self.inner.cdf(z)) ** power * self.shifted_log.slope(z) * width
            return total

        to_y = np.clip(np.arcsinh((self.shifted_log.straighten(y) - centre) / scale), -5, 5)
        change = np.abs(y - self.shifted_log.curve(centre)) - 2 * tail_integral(to_y, 1)
        return tail_integral(-4, 2) + tail_integral(4, 2) + change
