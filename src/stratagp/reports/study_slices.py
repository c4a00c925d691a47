"""Pictures of a study's model along one or two inputs, with the others as in the recipe."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float

from stratagp.decisions import Optimizer
from stratagp.decisions.space import Codes, Column, Point
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE, labelled, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A function from points to a predicted quantity at each, with the lower and upper ends of its interval.
Quantity = Callable[[Codes], Float[np.ndarray, "3 points"]]
_GRID_POINTS, _MOST_LEVELS, _MOST_SLANTED_LEVELS = 31, 14, 8
_LABEL_CHARACTERS = 24


def short_label(level: object) -> str:
    """Shorten a long label by cutting out its middle, since related names often differ only at their ends."""
    text, half = str(level), _LABEL_CHARACTERS // 2
    return plain(text if len(text) <= _LABEL_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}")


class Slices:
    """Plots of a predicted quantity as one or two inputs change, with the others held at the recipe's values.

    Points that break a constraint are left blank.

    Attributes:
        by_effect: the indices of the inputs that can change, with the largest effect first.
        barred: the indices of the inputs that a constraint keeps from changing.
    """

    def __init__(self, optimizer: Optimizer, recipe: Point, quantity: Quantity, label: str) -> None:
        self.optimizer, self.space, self.region = optimizer, optimizer.space, optimizer.region()
        self.centre, self._quantity, self.label = optimizer.space.encode([recipe])[0], quantity, plain(label)
        grids = {p: self._all_values(p) for p in range(len(self.centre)) if p not in self.region.fixed}
        self._means = {p: self._at({p: grid})[0] for p, grid in grids.items() if np.ptp(grid)}
        self.barred = [index for index, means in self._means.items() if np.isfinite(means).sum() < 2]
        spans = {p: np.nanmax(means) - np.nanmin(means) for p, means in self._means.items() if p not in self.barred}
        self.by_effect = sorted(spans, key=lambda index: -spans[index])

    @classmethod
    def of_outcome(cls, optimizer: Optimizer, recipe: Point, index: int, level: float) -> Self:
        """Make the slices of the prediction for the outcome with this index, with intervals at `level`."""
        history = optimizer.history

        def predicted(codes: Codes) -> np.ndarray:
            return history.belief(index).distribution(history.space.features(codes)[None]).summary(level)[[0, 2, 3]]

        return cls(optimizer, recipe, predicted, optimizer.outcomes[index].name or "result")

    @classmethod
    def of_limits(cls, optimizer: Optimizer, recipe: Point) -> Self:
        """Make the slices of the chance that a run meets every limit."""
        search = optimizer.recipe_search()
        return cls(optimizer, recipe, lambda codes: np.exp([search.log_chance(codes)] * 3), "chance of passing")

    def _all_values(self, index: int) -> Column:
        """Return a grid over one input: evenly spaced values of a number, or all levels of a category."""
        if number := self.space.numbers.get(index):
            return number.from_unit(np.linspace(0, 1, _GRID_POINTS))
        return np.arange(self.space.level_counts[index], dtype=float)

    def _grid(self, index: int, most_levels: int = _MOST_LEVELS) -> Column:
        """Return the values of one input to plot. Of too many levels, keep those predicted closest to the recipe's."""
        if index in self.space.numbers:
            return self._all_values(index)
        means = self._means[index]
        return 1.0 * np.sort(np.argsort(np.abs(means - means[int(self.centre[index])]), kind="stable")[:most_levels])

    def _at(self, values: dict[int, Column]) -> Float[np.ndarray, "3 points"]:
        """Evaluate the quantity with some inputs set to `values`. A mixture's other parts adjust to keep its sum."""
        codes = np.tile(self.centre, (len(next(iter(values.values()))), 1))
        codes[:, [*values]] = np.transpose([*values.values()])
        codes, is_allowed = self.region.balanced(codes, [*values], only_mixtures=True)
        return np.where(is_allowed, self._quantity(codes), np.nan)

    def _positions(self, index: int, grid: Column, codes: Column) -> Column:
        """Convert an input's codes to positions on an axis. A level that is not in the grid gets NaN."""
        if index in self.space.numbers:
            return codes
        return np.where(np.isin(codes, grid), np.searchsorted(grid, codes), np.nan)

    def _set_axis(self, ax: Axes, side: str, index: int, grid: Column) -> None:
        """Label the "x" or "y" axis for one input, and give it ticks for levels or a log scale."""
        ax.set(**{f"{side}label": plain(self.optimizer.input_names[index], 32)})
        if category := self.space.categories.get(index):
            labels = [short_label(category.decode(code)) for code in grid]
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if side == "x" else {}
            getattr(ax, f"set_{side}ticks")(range(len(grid)), labels, fontsize="small", **slant)
        elif self.space.numbers[index].is_log:
            ax.set(**{f"{side}scale": "log"})

    def plot_effect(self, index: int, ax: Axes | None = None) -> Axes:
        """Plot the quantity along one input. A category's levels go on the y axis, where long names fit."""
        ax, grid = labelled(ax, self.label, self.label), self._grid(index)
        (mean, low, high), positions = self._at({index: grid}), self._positions(index, grid, grid)
        [centre] = self._positions(index, grid, self.centre[[index]])
        if is_category := index in self.space.categories:
            ax.hlines(positions, low, high, color=PALE, linewidth=5)
            ax.plot(mean, positions, "o", color=BLUE)
            ax.axhline(centre, color=ORANGE, linestyle=":")
            ax.set_ylim(len(grid) - 0.5, -0.5)
        else:
            ax.fill_between(grid, low, high, color=PALE, linewidth=0)
            ax.plot(grid, mean, color=BLUE)
            ax.axvline(centre, color=ORANGE, linestyle=":")
        self._set_axis(ax, "y" if is_category else "x", index, grid)
        return ax

    def _surface(self, ax: Axes, contour: float | None = None, **colours: Any) -> dict[int, Column]:
        """Draw the quantity over the two inputs that matter most, and return their grids."""
        across, up = sorted(self.by_effect[:2], key=lambda index: self.space.level_counts.get(index, 0))
        grids = {across: self._grid(across, _MOST_SLANTED_LEVELS), up: self._grid(up)}
        a, b = np.meshgrid(*grids.values())
        mean = self._at({across: a.ravel(), up: b.ravel()})[0].reshape(a.shape)
        axes = [self._positions(index, grid, grid) for index, grid in grids.items()]
        shown: Any
        if is_smooth := all(index in self.space.numbers for index in grids) and np.isfinite(mean).mean() > 0.1:
            shown = ax.contourf(*axes, mean, 12 if contour is None else np.linspace(0, 1, 11), **colours)
        else:
            shown = ax.pcolormesh(*axes, mean, rasterized=True, **colours)
        if is_smooth and contour is not None and np.nanmin(mean) < contour < np.nanmax(mean):
            ax.contour(*axes, mean, [contour], colors="black", linewidths=1.2)
        ax.figure.colorbar(shown, ax=ax, label=self.label)
        history = self.optimizer.history
        runs = [
            self._positions(index, grid, history.codes[~history.is_misplaced, index]) for index, grid in grids.items()
        ]
        ax.plot(*runs, "o", color="white", mec=GREY, ms=4, scalex=False, scaley=False)
        centre = [self._positions(index, grid, self.centre[[index]]) for index, grid in grids.items()]
        ax.plot(*centre, "*", color=ORANGE, mec="white", markersize=15, clip_on=False, zorder=5)
        for side, (index, grid) in zip("xy", grids.items(), strict=True):
            self._set_axis(ax, side, index, grid)
        return grids

    def plot_contour(self, ax: Axes | None = None) -> Axes:
        """Plot the quantity over the two inputs with the largest effects."""
        self._surface(ax := labelled(ax, "", ""))
        return ax

    def _spans(self, index: int, grid: Column, window: Mapping[str, Any]) -> list[tuple[float, float]]:
        """Return the intervals of an input's axis that the operating window, from `Optimizer.window`, allows."""
        form = window[self.optimizer.input_names[index]]
        if index in self.space.numbers:
            return [form]
        codes = np.array([*map(self.space.categories[index].encode, form)], float)
        return [(at - 0.5, at + 0.5) for at in self._positions(index, grid, codes)]

    def plot_region(self, window: Mapping[str, Any], level: float, ax: Axes | None = None) -> Axes:
        """Plot the chance of meeting all limits over the one or two inputs that affect it most.

        A line marks the chance `level`, and an outline the operating `window`.
        """
        ax, outline = labelled(ax, "", ""), dict[str, Any](color=ORANGE, linewidth=2, clip_on=False)
        if len(self.by_effect) == 1:
            self.plot_effect(index := self.by_effect[0], ax)
            is_number = index in self.space.numbers
            (ax.axhline if is_number else ax.axvline)(level, color="black", linewidth=1)
            for span in self._spans(index, self._grid(index), window) if window else ():
                (ax.axvspan if is_number else ax.axhspan)(*span, fill=False, **outline)
            return ax
        grids = self._surface(ax, level, cmap="Blues", vmin=0, vmax=1)
        across, up = (self._spans(index, grid, window) if window else [] for index, grid in grids.items())
        for left, right in across:
            for bottom, top in up:
                ax.plot([left, right, right, left, left], [bottom, bottom, top, top, bottom], **outline)
        return ax
