"""The shapes that the page draws: a distribution's bars, and a surface's contours."""

from itertools import pairwise
from typing import Any, cast

import contourpy
import numpy as np
from jaxtyping import Float
from matplotlib.ticker import MaxNLocator

from stratagp.encoding.target_scale import TargetScale
from stratagp.models import PredictiveDistribution

Surface = Float[np.ndarray, "y x"]
Outline = list[list[list[float]]]  # Closed rings of (x, y) points, to be filled by the even-odd rule.
_N_BINS, _N_BANDS = 64, 10
_TAIL = 0.002
# A category's cell reaches this far to each side of its index, which leaves no visible slope between two cells.
_HALF_CELL = 0.499


def histogram(distribution: PredictiveDistribution, output: int, scale: TargetScale) -> dict[str, list[float]]:
    """Return the edges of equal bins, and the probability of each, for one target of a single row."""
    # For lifetimes of which a share is infinite, the bins cover only the finite ones.
    ever = distribution.cdf(distribution.quantile(1 - _TAIL / 2)).ravel()[output]
    levels = (ever if 0 < ever < 1 - _TAIL else 1) * np.array([_TAIL, 0.3, 0.7, 1 - _TAIL])
    quantiles = scale.nearest(distribution.quantile(levels).reshape(len(levels), -1), distribution.mean.ravel())
    low, high = quantiles[[0, -1], output]
    if np.all(quantiles[:, output] % 1 == 0) and abs(high) < 2**52:
        # Counts get bins that each hold the same number of whole values.
        width = np.ceil((high - low + 1) / _N_BINS)
        edges = np.arange(low - 0.5, high + width, width)
    else:
        # The first edge lies just below the lowest value, so that a point mass on a bound falls in the first bin.
        edges = np.linspace(low - 1e-6 * (high - low), high, _N_BINS + 1)
    below = [distribution.cdf(edge).ravel()[output] for edge in edges]
    return {"edges": edges.tolist(), "shares": np.maximum(np.diff(below), 0).tolist()}


class Contours:
    """Filled contours of a surface on a grid, in units of the grid's indices. NaN marks the points to leave out."""

    def __init__(self, surface: Surface, is_continuous: tuple[bool, bool]) -> None:
        places = []
        for axis, count, is_smooth in zip((1, 0), surface.shape[::-1], is_continuous, strict=True):
            indices = np.arange(count, dtype=float)
            if is_smooth and count > 1:
                places.append(indices)
            else:
                places.append(np.add.outer(indices, [-_HALF_CELL, _HALF_CELL]).ravel())
                surface = surface.repeat(2, axis=axis)
        self._values = surface[np.isfinite(surface)]
        self._generator = contourpy.contour_generator(places[0], places[1], surface, fill_type="OuterOffset")

    def between(self, low: float, high: float) -> Outline:
        """Return the outline of the area in which the surface is above `low` and at most `high`."""
        polygons = zip(*cast(Any, self._generator.filled(low, high)), strict=True)
        return [ring.round(3).tolist() for points, starts in polygons for ring in np.split(points, starts[1:-1])]

    def bands(self) -> list[dict[str, Any]]:
        """Cut the surface at round values, and return each band's ends and outline."""
        if not len(self._values):
            return []
        cuts = np.asarray(MaxNLocator(_N_BANDS, steps=[1, 2, 5]).tick_values(self._values.min(), self._values.max()))
        return [
            {"low": low, "high": high, "outline": self.between(-np.inf if low == cuts[0] else low, high)}
            for low, high in pairwise(cuts.tolist())
        ]
