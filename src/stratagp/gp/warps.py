"""The input maps of exact GPs: a learnt warp for emulators, and a fixed map for quick first fits to tables."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.parameters import replace
from stratagp.gp.deep.clock import Clock
from stratagp.gp.deep.columns import softened, straightened
from stratagp.gp.evidence import Layout
from stratagp.gp.kernel import Features, InputMap


class SoftScores(InputMap):
    """Compresses the tails of standardised inputs. With a `Clock`, the linear term also gets its trend and seasons."""

    clock: Clock | None = None

    def layout(self, width: int, categories: Sequence[range] = ()) -> Layout:
        """Return the column of each feature. A category's features share one, as do those of a trend or a season."""
        columns = np.arange(width)
        for features in categories:
            columns[features] = features.start
        columns = np.unique(columns, return_inverse=True)[1]
        return Layout(columns, np.r_[columns, columns.max() + 1 + self.clock.term_sources] if self.clock else columns)

    def __call__(self, x: Rows) -> Features:
        return Features(softened(x), np.hstack([straightened(x), *(self.clock.terms(x) if self.clock else [])]))


class InputWarp(InputMap):
    """Scales each input. For the stationary term, it also shifts the inputs by a weighted sum of Gaussian bumps."""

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

    def with_bumps_along(
        self, x: Rows, features: Int[np.ndarray, " some"], count: int, size: float, least_range: float
    ) -> Self:
        """Return a copy with `count` bumps, evenly spaced over the range in x of each of the `features`.

        A bump depends on its own feature alone, and shifts it by up to `size`. Bumps are no narrower than they would be
        for a range of `least_range`.
        """
        directions = np.repeat(np.eye(x.shape[1])[features], count, axis=0)
        places = np.linspace(x.min(axis=0), x.max(axis=0), count).T[features].reshape(-1, 1)
        spacing = np.maximum(np.ptp(x, axis=0), least_range) / (count - 1)
        shifts = size * directions * self.stationary_scales
        return replace(self, centres=directions * places, sharpness=directions / spacing**2, shifts=shifts)

    def bumps(self, x: Rows) -> Float[np.ndarray, "rows bumps"]:
        weighted = self.sharpness * self.centres
        return np.exp(x @ weighted.T - 0.5 * (x**2 @ self.sharpness.T + np.sum(weighted * self.centres, axis=1)))

    def __call__(self, x: Rows) -> Features:
        stationary = x * self.stationary_scales
        return Features(
            stationary + self.bumps(x) @ self.shifts if len(self.shifts) else stationary, x * self.linear_scales
        )
