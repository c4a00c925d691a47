"""The moments of a skewed target, with the costly terms only where they matter."""

import numpy as np

from stratagp.core.arrays import corrected
from stratagp.encoding.shifted_log import ShiftedLog, Values

# In standard deviations. A normal's probability beyond this is lost in rounding.
_NEGLIGIBLE = 7.5


def curved_moments(curve: ShiftedLog, mean: Values, variance: Values) -> tuple[Values, Values]:
    """Return `curve.normal_moments`. Far from both of the curve's straight ends, they are a log-normal's."""
    if np.any(curve.saturation):
        return curve.normal_moments(mean, variance)
    mean, variance = np.broadcast_arrays(mean, variance)
    rate, n_outputs = np.where(curve.rate, curve.rate, 1e-20), mean.shape[-1]
    spread = rate**2 * variance
    # Only a normal that reaches a straight end of the curve can overflow, and its moments are replaced below.
    with np.errstate(over="ignore", invalid="ignore"):
        excess = np.expm1(rate * mean + spread / 2)
        usual = np.concatenate([excess / rate, (excess + 1) ** 2 * np.expm1(spread) / rate**2], axis=-1)
    # The second moment weighs the normal as if it were shifted by twice the rate times its variance.
    reach = _NEGLIGIBLE * np.sqrt(variance) + 2 * np.abs(curve.rate) * variance
    is_near = np.any((np.minimum(mean - curve.low, curve.high - mean) < reach) & (curve.rate != 0), axis=-1)
    both = corrected(is_near, usual, lambda *near: np.concatenate(curve.normal_moments(*near), axis=-1), mean, variance)
    return both[..., :n_outputs], both[..., n_outputs:]
