"""The feature maps, called views, that the components of a `BlendedStack` apply to a table's columns."""

from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.parts import Part, static_field
from stratagp.gp.column_bases import Cycles, Levels
from stratagp.gp.deep.clock import Clock
from stratagp.gp.deep.columns import softened, straightened
from stratagp.gp.kernel import Features, InputMap

Kind = Literal["smooth", "rough", "steps", "linear", "forecast"]


def _with_rest(indicators: Float[np.ndarray, "rows levels"]) -> Float[np.ndarray, "rows levels+1"]:
    """Append an indicator for all levels that have none of their own."""
    return np.hstack([indicators, np.maximum(1 - indicators.sum(axis=1, keepdims=True), 0)])


class NumberLevels(Part):
    """Indicators for the commonest values of a numeric feature, and one for all its other values."""

    feature: int = static_field()
    values: Float[np.ndarray, " levels"]

    def __call__(self, x: Rows) -> Float[np.ndarray, "rows levels+1"]:
        return _with_rest((np.abs(x[:, [self.feature]] - self.values) < 3e-5).astype(x.dtype))


class View(InputMap):
    """A map from encoded rows to the features of a kernel's stationary and linear terms.

    Categories become indicators. Numbers are treated according to `kind`:

    - smooth: standardised values with their tails compressed.
    - rough: ranks.
    - steps: a ramp for each quantile bin, so that the kernel can weight each part of a column's range, as trees do.
    - linear: numbers enter only the linear term.
    - forecast: see `ForecastView`.
    """

    kind: Kind = static_field()
    numbers: Int[np.ndarray, " numbers"]  # The indices of the numeric features.
    knots: tuple[Float[np.ndarray, " _"], ...]
    heights: tuple[Float[np.ndarray, " _"], ...]  # The rank at each knot, or the height of each ramp.
    categories: tuple[Levels, ...]
    cycles: Cycles | None
    number_levels: tuple[NumberLevels, ...]  # Numeric features in which each value has an offset of its own.
    # Whether an unseen level of a category adds the prior variance of a level's offset.
    marks_new_levels: bool = static_field()

    def _shaped(self, numbers: Rows) -> Rows:
        """Transform the numbers for the kernel's stationary term."""
        if self.kind == "smooth" or not self.knots:
            return softened(numbers)
        if self.kind == "rough":
            columns = zip(numbers.T, self.knots, self.heights, strict=True)
            return np.stack([np.interp(*column) for column in columns], axis=1).astype(numbers.dtype)
        starts, ends = (np.concatenate([knots[part] for knots in self.knots]) for part in (slice(-1), slice(1, None)))
        values = numbers[:, np.arange(len(self.numbers)).repeat(list(map(len, self.heights)))]
        # Rounding can leave a bin with zero width.
        ramps = np.clip((values - (starts + ends) / 2) * (1 / np.maximum(ends - starts, 1e-12)), -0.5, 0.5)
        return ramps * np.concatenate(self.heights)

    def _groups(self, x: Rows) -> tuple[list[Rows], list[Rows], list[Rows]]:
        """Return the features that are not plain numbers, as three lists of arrays.

        The first encodes the categories and cycles for the kernel's stationary term, and the second encodes them for
        its linear term. The third holds the indicators of `number_levels`.
        """
        indicators = [levels.indicators(x).astype(x.dtype) for levels in self.categories]
        marked = list(map(_with_rest, indicators)) if self.marks_new_levels else indicators
        cycles = [self.cycles(x)] if self.cycles else []
        return indicators + cycles, marked + cycles, [levels(x) for levels in self.number_levels]

    def __call__(self, x: Rows) -> Features:
        numbers, (stationary, linear, levels) = x[:, self.numbers], self._groups(x)
        linear = [straightened(numbers), *linear, *levels]
        if self.kind == "linear":
            return Features(x[:, :0], np.hstack(linear))
        shaped = self._shaped(numbers)
        return Features(np.hstack([shaped, *stationary]), np.hstack([shaped, *linear] if self.knots else linear))


class ForecastView(View):
    """The smooth view, with the trend and seasonal terms of a `Clock` added to its linear features."""

    time: int = static_field()
    periods: Float[np.ndarray, " harmonics"]
    orders: Float[np.ndarray, " harmonics"]
    shape: Float[np.ndarray, " 2*harmonics"]
    shocks: Float[np.ndarray, " shocks"]
    places: Float[np.ndarray, " bends"]

    def _groups(self, x: Rows) -> tuple[list[Rows], list[Rows], list[Rows]]:
        stationary, linear, levels = super()._groups(x)
        clock = Clock(np.array([self.time]), self.periods, self.orders, self.shape, self.shocks, self.places)
        return stationary, [*linear, *(term.astype(x.dtype) for term in clock.terms(x))], levels
