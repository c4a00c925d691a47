"""Predictions for skewed targets, which a model sees through a shifted logarithm."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from stratagp.likelihoods.mixtures import Cells, Components, Mixture, NormalMixture

Values = Float[np.ndarray, "... outputs"]
# Below this variance of rate × z, the tangent is more exact than a difference of moments.
_NEARLY_STRAIGHT = 1e-6
_CRPS_NODES, _CRPS_WEIGHTS = np.polynomial.legendre.leggauss(32)


class Bend(NamedTuple):
    """The curve (exp(rate × z) - 1) / rate from `low` to `high`, continued by its tangents. At rate 0 it is z.

    The straight ends keep every value possible, and keep an uncertain prediction from growing exponentially.
    """

    rate: Float[np.ndarray, " outputs"]
    low: Float[np.ndarray, " outputs"]
    high: Float[np.ndarray, " outputs"]

    def curve(self, z: Values) -> Values:
        inside = np.clip(z, self.low, self.high)
        return inside * special.exprel(self.rate * inside) + self.slope(inside) * (z - inside)

    def slope(self, z: Values) -> Values:
        return np.exp(self.rate * np.clip(z, self.low, self.high))

    def straighten(self, values: Values) -> Values:
        """The inverse of `curve`."""
        inside = np.clip(values, self.curve(self.low), self.curve(self.high))
        logs = np.log1p(self.rate * inside) / np.where(self.rate, self.rate, 1)
        return np.where(self.rate, logs, inside) + (values - inside) / (1 + self.rate * inside)

    def normal_moments(self, mean: Values, variance: Values) -> tuple[Values, Values]:
        """The mean and variance of the curve's value, for a normal z."""
        rate, std = np.where(self.rate, self.rate, 1), np.sqrt(np.maximum(variance, 1e-100))
        # The first two moments of 1 + rate × curve, which is exp(rate × z) between the ends.
        first, second = (_exponential_part(power * rate, mean, std, self.low, self.high) for power in (1, 2))
        for end, side in ((self.low, -1), (self.high, 1)):
            beyond, rise = side * (mean - end) / std, side * rate * std
            chance, density = special.ndtr(beyond), np.exp(-0.5 * beyond**2) / np.sqrt(2 * np.pi)
            excess = beyond * chance + density
            first = first + np.exp(rate * end) * (chance + rise * excess)
            second = second + np.exp(2 * rate * end) * (
                chance + 2 * rise * excess + rise**2 * (beyond * excess + chance)
            )
        is_straight = self.rate**2 * variance < _NEARLY_STRAIGHT
        return (
            np.where(is_straight, self.curve(mean), (first - 1) / rate),
            np.where(is_straight, self.slope(mean) ** 2 * variance, np.maximum(second - first**2, 0) / rate**2),
        )


def _exponential_part(rate: Values, mean: Values, std: Values, low: Values, high: Values) -> Values:
    """E exp(rate × z) over low < z < high."""
    start, end = ((edge - mean) / std - rate * std for edge in (low, high))
    # The normal's lower tail has all the precision.
    lower, upper = special.log_ndtr(np.minimum(start, -end)), special.log_ndtr(np.minimum(end, -start))
    return np.exp(rate * mean + (rate * std) ** 2 / 2 + upper) * -np.expm1(lower - upper)


@dataclass(frozen=True)
class BentMixture(Mixture):
    """The distribution of `bend.curve(z)`, where z follows `inner`."""

    inner: NormalMixture
    bend: Bend

    def draw_moments(self) -> tuple[Components, Components]:
        means, variances = self.inner.means[..., None], self.inner.node_variances()
        by_node = self.bend.normal_moments(np.moveaxis(means, 1, -1), np.moveaxis(variances, 1, -1))
        (means, variances), weights = (np.moveaxis(own, -1, 1) for own in by_node), self.inner.weights[:, None, :]
        mean = np.sum(weights * means, axis=3)
        return mean, np.sum(weights * (variances + (means - mean[..., None]) ** 2), axis=3)

    def counted(self, y: Cells) -> Bool[np.ndarray, "rows outputs"]:
        return self.inner.counted(y)

    def log_prob(self, y: Cells) -> Float[np.ndarray, " rows"]:
        z = self.bend.straighten(y)
        return self.inner.log_prob(z) - np.sum(np.log(self.bend.slope(z)), axis=1, where=self.counted(y))

    def cdf(self, y: Cells) -> Cells:
        return self.inner.cdf(self.bend.straighten(y))

    def quantile(self, level: float) -> Cells:
        return self.bend.curve(self.inner.quantile(level))

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        return self.bend.curve(self.inner.sample(count, generator))

    def crps(self, y: Cells) -> Cells:
        """The score at a central point, plus its change from there to y. Only tails need to be integrated that way."""
        centre, variance = self.inner.mean_and_variance()
        scale = np.sqrt(variance)

        def tail_integral(end: Cells | float, power: int) -> Cells:
            """Over the curve's values from the centre outwards, on a grid in z that grows ever coarser."""
            total = np.zeros_like(centre)
            for node, weight in zip(_CRPS_NODES, _CRPS_WEIGHTS, strict=True):
                point = end * (node + 1) / 2
                z, width = centre + scale * np.sinh(point), weight * scale * np.cosh(point) * np.abs(end) / 2
                total += np.abs((end > 0) - self.inner.cdf(z)) ** power * self.bend.slope(z) * width
            return total

        to_y = np.clip(np.arcsinh((self.bend.straighten(y) - centre) / scale), -5, 5)
        change = np.abs(y - self.bend.curve(centre)) - 2 * tail_integral(to_y, 1)
        return tail_integral(-4, 2) + tail_integral(4, 2) + change
