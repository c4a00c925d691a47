"""The likelihood of measurements given a simulator's parameters (Kennedy and O'Hagan 2001). See docs/mathematics.md.

A misfit has three causes: the noise of a measurement, the emulator's error, and the simulator's own discrepancy.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import special

from stratagp.common.shapes import Column
from stratagp.gp.kernel import Matrix

Cells = Float[np.ndarray, "points cells"]
# The log-normal priors of an unknown noise and of the discrepancy. Each has a median, as a share of the variation in
# the output that the parameters can cause, and then the std of its logarithm.
_NOISE, _NOISE_STD, _DISCREPANCY, _DISCREPANCY_STD = 0.05, 1.5, 0.15, 1.0
_MOST_DIRECTIONS, _NEGLIGIBLE = 16, 1e-7


def _factor(covariance: Matrix) -> Float[np.ndarray, "cells directions"]:
    """Return a low-rank factor of the covariance, from its leading eigenvectors."""
    sizes, axes = (part[..., ::-1][..., :_MOST_DIRECTIONS] for part in np.linalg.eigh(covariance))
    return (axes * np.sqrt(np.maximum(sizes, 0)))[:, sizes >= _NEGLIGIBLE * sizes[0]]


@dataclass(frozen=True)
class Misfit:
    """The likelihood of the measured values, each divided by the std of its noise.

    Correlations are modelled only within the subspace spanned by `axes`, which keeps long curves cheap.
    """

    measured: Column
    unit: Column  # the noise's std, or its median under the prior
    is_noise_known: bool
    axes: Float[np.ndarray, "cells axes"]
    errors: Float[np.ndarray, "cells directions"]  # a low-rank factor of the correlations of the emulator's errors
    discrepancy: Float[np.ndarray, "axes axes"]  # the discrepancy's covariance within `axes`, at its prior median size
    rest: float  # the discrepancy's mean variance in the directions outside `axes`

    @classmethod
    def of(
        cls, measured: Column, noise_std: Column | None, spread: Column, errors: Matrix, discrepancy: Matrix
    ) -> Self:
        """Build the likelihood.

        `spread` is how much the parameters can change each cell. `errors` and `discrepancy` are the correlation
        matrices of the emulator's errors and of the simulator's.
        """
        unit = _NOISE * spread if noise_std is None else np.maximum(noise_std, 1e-6 * spread)
        sizes, shared = _DISCREPANCY * spread / unit, _factor(errors)
        covariance = sizes[:, None] * discrepancy * sizes
        axes = np.linalg.qr(np.c_[_factor(covariance), shared * sizes[:, None]])[0]
        if len(measured) <= 2 * _MOST_DIRECTIONS:
            axes = np.eye(len(measured))
        inside = axes.T @ covariance @ axes
        rest = max(covariance.trace() - inside.trace(), 0) / max(len(axes) - len(inside), 1)
        return cls(measured, unit, noise_std is not None, axes, shared, inside, rest)

    def factors(self, scores: Float[np.ndarray, "points 2"]) -> tuple[Column, Column]:
        """Map standard normal scores to factors on the noise and on the discrepancy.

        The discrepancy's is zero for a negative score, which gives it a prior probability of one half.
        """
        noise = np.exp(_NOISE_STD * scores[:, 0] * (not self.is_noise_known))
        level = np.clip(2 * special.ndtr(scores[:, 1]) - 1, 0, 1 - 1e-15)
        return noise, np.exp(_DISCREPANCY_STD * special.ndtri(level))

    def sizes(self, scores: Float[np.ndarray, "points 2"]) -> tuple[Column, Column]:
        """Return the root mean square of the noise and of the discrepancy, as multiples of `unit`."""
        noise, discrepancy = self.factors(scores)
        total = self.discrepancy.trace() + self.rest * (len(self.axes) - len(self.discrepancy))
        return noise, discrepancy * np.sqrt(total / len(self.axes))

    def log_likelihood(self, mean: Cells, std: Cells, scores: Float[np.ndarray, "points 2"]) -> Column:
        (noise, discrepancy), (n_cells, width) = self.factors(scores), self.axes.shape
        misfit, std = (self.measured - mean) / self.unit, std / self.unit
        shared, inside = self.axes.T @ (std[..., None] * self.errors), misfit @ self.axes
        own = std**2 * np.maximum(1 - np.sum(self.errors**2, axis=1), 0)
        # With the misfit appended as a last row, the Cholesky factor's last row is the whitened misfit.
        bordered = np.zeros((len(mean), width + 1, width + 1))
        bordered[:, :-1, :-1] = shared @ shared.mT + discrepancy[:, None, None] ** 2 * self.discrepancy
        largest = bordered.max(axis=(1, 2))[:, None]
        bordered[:, range(width), range(width)] += noise[:, None] ** 2 + own @ self.axes**2 + 1e-12 * largest
        bordered[:, -1, :-1], bordered[:, -1, -1] = inside, 1e300
        factor = np.linalg.cholesky(bordered)
        log_determinant = np.log(factor[:, range(width), range(width)]).sum(axis=1)
        logs = -0.5 * np.sum(factor[:, -1, :-1] ** 2, axis=1) - log_determinant
        if n_other := n_cells - width:
            left = np.sum(std**2, axis=1) - np.sum(shared**2, axis=(1, 2)) - np.sum(own @ self.axes**2, axis=1)
            variance = noise**2 + discrepancy**2 * self.rest + np.maximum(left, 0) / n_other
            logs -= 0.5 * (np.sum((misfit - inside @ self.axes.T) ** 2, axis=1) / variance + n_other * np.log(variance))
        return logs
