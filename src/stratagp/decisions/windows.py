"""The operating window: a box of settings around a recipe, throughout which a run is likely to meet every limit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from stratagp.decisions.region import Region
from stratagp.decisions.search import Score, scores_of
from stratagp.decisions.space import Codes, Number

# For each input, how far a box reaches below and above the recipe, as shares of the input's range.
Reach = Float[np.ndarray, "2 inputs"]
# For each category's index, the indices of the levels that a box includes.
Levels = dict[int, list[int]]
_N_CORNERS, _N_INNER = 64, 48
_N_SWEPT, _MOST_SPEED = 16, 20.0
# The number of steps in each bisection. Then the size of the trial move, relative to a side's rate of growth, that
# tests whether that side of the box has to stop.
_N_HALVINGS, _PROBE = 6, 0.05
_MOST_LEVELS_TRIED = 32


@dataclass(frozen=True, eq=False)
class WindowSearch:
    """The search for a large box around a recipe in which `margin` is nowhere negative."""

    region: Region
    recipe: Float[np.ndarray, " inputs"]
    margin: Score  # It is at least zero where a run is safe enough.

    @cached_property
    def _axes(self) -> dict[int, Number]:
        """The numeric inputs that may vary, by index. An ingredient that the recipe leaves out is not among them."""
        is_unused = self.region.is_counted & (self.recipe == 0)
        numbers = self.region.space.numbers.items()
        return {
            p: axis for p, axis in numbers if p not in self.region.fixed and not is_unused[p] and axis.low < axis.high
        }

    @cached_property
    def _room(self) -> Reach:
        """How far each input can move down and up from the recipe before it reaches its bounds."""
        room = np.zeros((2, len(self.recipe)))
        for index, axis in self._axes.items():
            centre = axis.to_unit(self.recipe[[index]])[0]
            room[:, index] = np.maximum([centre, 1 - centre], 0)
        return room

    @cached_property
    def _shares(self) -> Float[np.ndarray, "points inputs"]:
        """The points at which a box is checked, scaled to the unit cube: at corners, on faces and inside."""
        generator, width = np.random.default_rng(0), len(self.recipe)
        corners = np.unique(generator.integers(2, size=(_N_CORNERS, width)), axis=0)
        return np.vstack([corners, np.clip(generator.uniform(-0.25, 1.25, (_N_INNER, width)), 0, 1)])

    def _ends(self, reach: Reach) -> Float[np.ndarray, "2 inputs"]:
        """Return the box's lower and upper corners, in the inputs' own units."""
        ends = np.tile(self.recipe, (2, 1))
        for index, axis in self._axes.items():
            values = axis.from_unit(axis.to_unit(self.recipe[[index]]) + reach[:, index] * [-1, 1])
            # Set an end that lies on a bound, or on the recipe, exactly, so that rounding cannot move it.
            values = np.where(reach[:, index] >= self._room[:, index], [axis.low, axis.high], values)
            ends[:, index] = np.where(reach[:, index] > 0, values, self.recipe[index])
        return ends

    def _checkpoints(self, reach: Reach) -> Codes:
        """Return the points at which to check a box, moved onto the constraints.

        With many inputs, random corners can miss the worst one. So one more corner takes the less safe end of each
        input.
        """
        (low, high), is_moved = self._ends(reach), np.eye(len(self.recipe), dtype=bool)
        at_low, at_high = self.margin(np.vstack([np.where(is_moved, end, self.recipe) for end in (low, high)])).reshape(
            2, -1
        )
        codes = np.vstack([low + self._shares * (high - low), np.where(at_low < at_high, low, high)])
        return self.region.within(codes, low, high)

    def _holds(self, codes: Codes) -> bool:
        """Return whether all of the points are safe."""
        return bool(np.all(scores_of(self.margin, codes) >= 0))

    @cached_property
    def _speeds(self) -> Reach:
        """The relative speed at which each side of the box grows: how far it could safely move on its own.

        If a side is still safe at its bound, that distance is extrapolated. Where the inputs' effects are linear, a box
        with sides in these proportions has the largest volume.
        """
        speeds, shares = 0 * self._room, np.linspace(0, 1, _N_SWEPT + 1)[1:] ** 2
        [slack] = self.margin(self.recipe[None]) + 1e-9
        for side, index in np.argwhere(self._room > 0):
            axis, codes = self._axes[index], np.tile(self.recipe, (len(shares), 1))
            distances = shares * self._room[side, index]
            codes[:, index] = axis.from_unit(axis.to_unit(codes[:, index]) + (2 * side - 1) * distances)
            codes, is_allowed = self.region.balanced(codes, [index], only_mixtures=True)
            used = is_allowed * (1 - self.margin(codes) / slack)
            is_reached = np.r_[True, np.maximum.accumulate(used)[:-1] < 1]
            last = np.flatnonzero(is_reached)[-1]
            speeds[side, index] = distances[last] / max(used[is_reached].max(), 1 / _MOST_SPEED)
        return speeds

    def _widened(self, reach: Reach, by: float, sides: Bool[np.ndarray, "2 inputs"]) -> Reach:
        """Move the marked `sides` outwards by `by` times their speeds, but not beyond the bounds."""
        return np.minimum(reach + by * self._speeds * sides, self._room)

    def _grown(self) -> Reach:
        """Grow the box from the recipe until no side can move further.

        All sides move outwards together. Whenever the box is about to become unsafe, the sides that cause that stop.
        """
        reach, is_growing = 0 * self._room, self._room > 0
        while is_growing.any():
            if self._holds(self._checkpoints(whole := np.where(is_growing, self._room, reach))):
                return whole
            safe, unsafe = 0.0, 1.0
            for _ in range(_N_HALVINGS):
                middle = (safe + unsafe) / 2
                is_safe = self._holds(self._checkpoints(self._widened(reach, middle, is_growing)))
                safe, unsafe = (middle, unsafe) if is_safe else (safe, middle)
            reach = self._widened(reach, safe, is_growing)
            is_growing &= reach < self._room
            sides = np.eye(reach.size, dtype=bool).reshape(-1, *reach.shape)[is_growing.ravel()]
            probes = (self._checkpoints(self._widened(reach, _PROBE, side)) for side in sides)
            margins = np.array([scores_of(self.margin, codes).min(initial=np.inf) for codes in probes])
            # At least one side stops, so that the search ends.
            is_growing[is_growing] = margins > max(margins.min(initial=np.inf), 0)
        return reach

    def _levels(self, codes: Codes) -> Levels:
        """Choose each category's levels: the recipe's own, and any other at which all of the points are still safe."""
        levels = {index: [int(self.recipe[index])] for index in self.region.space.categories}
        for index, category in self.region.space.categories.items():
            copies = [codes]
            for level in range(len(category.levels))[:_MOST_LEVELS_TRIED] if index not in self.region.fixed else ():
                changed = np.where(np.arange(codes.shape[1]) == index, level, codes)
                if level not in levels[index] and self._holds(changed):
                    levels[index].append(level)
                    copies.append(changed)
            codes = np.vstack(copies)
        return levels

    def window(self) -> dict[str, Any]:
        """Return a dict from each input's name to its `(low, high)`, or to its list of levels."""
        reach, window = self._grown(), dict[str, Any]()
        ends, levels = self._ends(reach), self._levels(np.vstack([self.recipe, self._checkpoints(reach)]))
        for index, (name, axis) in enumerate(self.region.space.axes.items()):
            if isinstance(axis, Number):
                pair = axis.inner_settings(*ends[:, index]) if index in self._axes else ends[:, index]
                window[name] = tuple(map(axis.decode, pair))
            else:
                window[name] = [*map(axis.decode, sorted(levels[index]))]
        return window
