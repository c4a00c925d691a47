"""Implements the functions that onnxruntime lacks in float64, using those that it has."""

from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from stratagp.export.symbol import RECORDERS

# With t = 1 / (1 + z / √8), the normal tail is t exp(P(t) - z² / 2) for a smooth P. This P is accurate to 1e-8.
_TAIL = np.polynomial.Chebyshev.interpolate(
    lambda t: np.log(special.erfcx(2 / t - 2) / (2 * t)), deg=11, domain=[0, 1]
).convert(kind=np.polynomial.Polynomial)
# Up to this many cells, an operator's overhead exceeds its arithmetic. So a polynomial is then one matrix product.
_FEW_CELLS = 256


def _log_tail(z: Any) -> Any:
    """Return log Φ(-|z|), the log probability of the normal tail beyond z."""
    log_inverse = np.log(inverse := 1 + np.abs(z) / np.sqrt(8))
    if z.example.size <= _FEW_CELLS:
        polynomial = np.exp(log_inverse[..., None] * -np.arange(len(_TAIL.coef))) @ _TAIL.coef
    else:
        t = 1 / inverse
        polynomial = reduce(lambda higher, coefficient: higher * t + coefficient, _TAIL.coef[::-1])
    return polynomial - log_inverse - 0.5 * z**2


def _ndtr(z: Any) -> Any:
    tail = np.exp(_log_tail(z))
    return np.where(z < 0, tail, 1 - tail)


def _gammaln(x: Any) -> Any:
    """Return log Γ(x), by Stirling's series at x + 4, which is accurate to 1e-7."""
    z = x + 4
    series = (z - 0.5) * np.log(z) - z + 0.5 * np.log(2 * np.pi) + (1 / 12 - 1 / (360 * z * z)) / z
    return series + 1 / (1260 * z * z * z * z * z) - np.log(x * (x + 1) * (x + 2) * (x + 3))


def _arctan2(y: Any, x: Any) -> Any:
    """Return the angle of (x, y), by iteration from the middle of its quadrant.

    Each step adds the sine of the remaining angle, which cubes the error.
    """
    length, angle = np.hypot(x, y) + 1e-300, np.where(y < 0, -1.0, 1.0) * np.where(x < 0, 0.75, 0.25) * np.pi
    for _ in range(4):
        angle = angle + (y * np.cos(angle) - x * np.sin(angle)) / length
    return angle


RECORDERS.update(
    {
        np.arctan2: _arctan2,
        np.cos: lambda x: np.sin(x + np.pi / 2),
        np.expm1: lambda x: np.where(np.abs(x) < 1e-6, x + x * x / 2, np.exp(x) - 1),
        np.log1p: lambda x: np.where(np.abs(x) < 1e-6, x - x * x / 2, np.log(1 + x)),
        np.hypot: lambda a, b: np.sqrt(a * a + b * b),
        np.arcsinh: lambda x: np.where(x < 0, -1, 1) * np.log(np.abs(x) + np.hypot(1, x)),
        special.exprel: lambda x: np.where(np.abs(x) < 1e-5, 1 + x / 2, np.expm1(x) / x),
        special.gammaln: _gammaln,
        special.ndtr: _ndtr,
        special.log_ndtr: lambda z: np.where(z < 0, _log_tail(z), np.log(_ndtr(z))),
    }
)
