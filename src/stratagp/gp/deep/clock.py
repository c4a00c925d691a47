"""The basis functions of time from which a forecast is built: a piecewise linear trend, seasons, and past jumps."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.parameters import Part

# The times at which the trend's slope may change, where the training times run from 0 to 1. Those in the future add to
# a forecast's uncertainty.
_BENDS = np.linspace(0.1, 1.9, 19)


class Seasons(NamedTuple):
    """The seasons and the jumps in level that `find_seasons` has found in a series."""

    periods: Float[np.ndarray, " harmonics"]  # the period of each harmonic, in the time feature's units
    orders: Float[np.ndarray, " harmonics"]  # 1 for a season's own period, 2 for half of it, and so on
    # The sine and cosine weights of the seasonal pattern, whose amplitude may change with time.
    shape: Float[np.ndarray, " 2*harmonics"]
    shocks: Float[np.ndarray, " shocks"]  # the times at which the level jumps


def waves(time: Column, periods: Float[np.ndarray, " harmonics"]) -> Float[np.ndarray, "rows 2*harmonics"]:
    """Return the sine of each period, and then the cosine of each."""
    angles = time[:, None] * (2 * np.pi / periods)
    return np.hstack([np.sin(angles), np.cos(angles)])


def bends(time: Column, places: Float[np.ndarray, " bends"]) -> Float[np.ndarray, "rows bends"]:
    """Return, for each place, a line that is zero before it and rises with a slope of 1 after it."""
    return np.maximum(time[:, None] - places, 0)


class Clock(Part):
    """Computes a forecast's basis functions of time, from the `Seasons` and the times where the trend may bend."""

    features: Int[np.ndarray, " features"]  # the index of the time feature, followed by those of any cycles of a date
    periods: Float[np.ndarray, " harmonics"]
    orders: Float[np.ndarray, " harmonics"]
    shape: Float[np.ndarray, " 2*harmonics"]
    shocks: Float[np.ndarray, " shocks"]
    places: Float[np.ndarray, " bends"]

    @classmethod
    def of(cls, x: Rows, features: Sequence[int], seasons: Seasons) -> Self:
        time = x[:, features[0]]
        return cls(np.array(features), *seasons, time.min() + np.ptp(time) * _BENDS)

    def terms(self, x: Rows) -> list[Rows]:
        """Return the linear features in groups, each of which has a prior variance of its own."""
        time = x[:, self.features[0]]
        terms = [time[:, None], 0.3 * bends(time, self.places)]
        if len(self.periods):
            seasons, orders = waves(time, self.periods), np.tile(self.orders, 2)
            terms += [(seasons / orders**0.5)[:, np.flatnonzero(own)] for own in (orders == 1, orders > 1) if own.any()]
            # The seasons may grow with the time, and their shape may drift a little.
            growing = time[:, None] * seasons
            terms += [0.5 * growing @ self.shape[:, None], 0.1 * growing / orders]
        if len(self.shocks):
            terms += [(time[:, None] > self.shocks).astype(x.dtype)]
        return terms

    @property
    def term_sources(self) -> Int[np.ndarray, " linear"]:
        """The index of the group in `terms` to which each linear feature belongs."""
        widths = [term.shape[1] for term in self.terms(np.zeros((1, self.features[0] + 1)))]
        return np.repeat(np.arange(len(widths)), widths)
