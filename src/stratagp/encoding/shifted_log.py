"""The shifted-log transform, through which a model sees a skewed target."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

Values = Float[np.ndarray, "... outputs"]
# Below this variance of rate × z, a linear approximation is more accurate than subtracting the moments.
_NEARLY_STRAIGHT = 1e-6
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)


class ShiftedLog(NamedTuple):
    """The curve (exp(rate × z) - 1) / rate from `low` to `high`, continued by its tangents. At rate 0 it is z.

    The straight ends keep every value possible, and keep an uncertain prediction from growing exponentially.
    A `saturation` s divides the curve by 1 + s (exp(rate × z) - 1). That makes it logistic, between two bounds.
    """

    rate: Float[np.ndarray, " outputs"]
    low: Float[np.ndarray, " outputs"]
    high: Float[np.ndarray, " outputs"]
    saturation: Float[np.ndarray, " outputs"] | float = 0.0

    def _damping(self, inside: Values) -> Values | float:
        return 1 + self.saturation * np.expm1(self.rate * inside) if np.any(self.saturation) else 1.0

    def curve(self, z: Values) -> Values:
        inside = np.clip(z, self.low, self.high)
        return inside * special.exprel(self.rate * inside) / self._damping(inside) + self.slope(inside) * (z - inside)

    def slope(self, z: Values) -> Values:
        inside = np.clip(z, self.low, self.high)
        return np.exp(self.rate * inside) / self._damping(inside) ** 2

    def straighten(self, values: Values) -> Values:
        """Return the z at which `curve` takes these values."""
        inside = np.clip(values, self.curve(self.low), self.curve(self.high))
        logs = np.log1p(self.rate * inside / (1 - self.saturation * self.rate * inside))
        z = np.where(self.rate, logs / np.where(self.rate, self.rate, 1), inside)
        return z + (values - inside) / self.slope(z)

    def normal_moments(self, mean: Values, variance: Values) -> tuple[Values, Values]:
        """Return the mean and the variance of the curve's value, for a normal z."""
        moments = self._unsaturated_moments(mean, variance)
        if not np.any(self.saturation):
            return moments
        centre, first, second = self.curve(mean), 0.0, 0.0
        for node, weight in zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True):
            change = self.curve(mean + np.sqrt(variance) * node) - centre
            first, second = first + weight * change, second + weight * change**2
        saturated = centre + first, second - first**2
        return np.where(self.saturation, saturated[0], moments[0]), np.where(self.saturation, saturated[1], moments[1])

    def _unsaturated_moments(self, mean: Values, variance: Values) -> tuple[Values, Values]:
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
    """Return the part of the expectation of exp(rate × z) that comes from low < z < high, for a normal z."""
    start, end = ((edge - mean) / std - rate * std for edge in (low, high))
    # By symmetry, both probabilities are taken in the normal's lower tail, where they are precise.
    lower, upper = special.log_ndtr(np.minimum(start, -end)), special.log_ndtr(np.minimum(end, -start))
    return np.exp(rate * mean + (rate * std) ** 2 / 2 + upper) * -np.expm1(lower - upper)
