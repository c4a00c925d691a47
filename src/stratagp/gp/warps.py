"""The input map of an emulator's GPs."""

from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Rows
from stratagp.gp.kernel import Features, InputMap


class InputWarp(InputMap):
    """Each input is scaled, and for the stationary term also shifted by a sum of bumps."""

    stationary_scales: Float[np.ndarray, " width"]
    linear_scales: Float[np.ndarray, " width"]
    centres: Float[np.ndarray, "bumps width"]
    sharpness: Float[np.ndarray, "bumps width"]  # zero in the inputs that a bump ignores
    shifts: Float[np.ndarray, "bumps width"]

    @classmethod
    def scaling(cls, stationary: Float[np.ndarray, " width"], linear: Float[np.ndarray, " width"]) -> Self:
        return cls(stationary, linear, *np.zeros((3, 0, len(linear))))

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls.scaling(np.ones(width), np.ones(width))

    def bumps(self, x: Rows) -> Float[np.ndarray, "rows bumps"]:
        weighted = self.sharpness * self.centres
        return np.exp(x @ weighted.T - 0.5 * (x**2 @ self.sharpness.T + np.sum(weighted * self.centres, axis=1)))

    def __call__(self, x: Rows) -> Features:
        stationary = x * self.stationary_scales
        return Features(
            stationary + self.bumps(x) @ self.shifts if len(self.shifts) else stationary, x * self.linear_scales
        )
