"""How a search is going: progress, trade-offs, the model's check, and the inputs' effects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from stratagp.decisions import Optimizer
from stratagp.decisions.space import Point
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE, labelled, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_POINTS = 31


def _label(optimizer: Optimizer, place: int) -> str:
    return plain(optimizer.outcomes[place].name or "result")


def _scatter_runs(ax: Axes, x: np.ndarray, y: np.ndarray, optimizer: Optimizer) -> Bool[np.ndarray, " runs"]:
    """Returns which runs meet the limits. Outliers are left off, since they would squeeze all others."""
    is_shown, is_met = ~optimizer.is_outlier & optimizer.is_own, optimizer.meets_limits
    if not (is_own := optimizer.is_own).all():
        ax.plot(x[~is_own], y[~is_own], ".", color=GREY, label="other level")
    ax.plot(x[is_shown & is_met], y[is_shown & is_met], "o", color=PALE, label="run")
    if (is_shown & ~is_met).any():
        ax.plot(x[is_shown & ~is_met], y[is_shown & ~is_met], "x", color=GREY, label="misses a limit")
    return is_shown & is_met


def plot_progress(optimizer: Optimizer, goal: int = 0, ax: Axes | None = None) -> Axes:
    """Each run's result for one goal, and the best so far that meets the limits."""
    ax, y = labelled(ax, "run", _label(optimizer, goal)), optimizer.results[:, goal]
    counts = np.arange(len(y)) + 1
    is_usable = _scatter_runs(ax, counts, y, optimizer) & ~np.isnan(y)
    if (outcome := optimizer.outcomes[goal]).is_optimised and is_usable.any():
        losses = np.where(is_usable, outcome.loss(y), np.inf)
        later = counts[is_usable.argmax() :]
        ax.step(later, y[[losses[:count].argmin() for count in later]], where="post", color=BLUE, label="best so far")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def plot_front(optimizer: Optimizer, goals: tuple[int, int] = (0, 1), ax: Axes | None = None) -> Axes:
    """The runs by two goals, with those that no other beats, and the predictions for the pending ones."""
    ax, names = labelled(ax, *(_label(optimizer, goal) for goal in goals)), [optimizer.outcomes[g].name for g in goals]
    _scatter_runs(ax, *optimizer.results[:, goals].T, optimizer)  # type: ignore[call-arg]
    front = np.reshape([[value[name] for name in names] for _, value in optimizer.pareto], (-1, 2))
    ax.plot(*front.T, "o", color=BLUE, label="Pareto-optimal")
    if optimizer.pending and optimizer.expected_gain is not None:
        (x, x_std), (y, y_std) = (optimizer.predict_distribution(optimizer.pending, n).mean_and_std() for n in names)
        ax.errorbar(x, y, y_std, x_std, "D", color=ORANGE, markersize=4, linewidth=0.8, label="next, ± 1 std")
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def plot_held_out(optimizer: Optimizer, place: int, level: float, ax: Axes | None = None) -> Axes:
    """Each result beside its prediction from the other runs."""
    belief, label = optimizer.history.belief(place), _label(optimizer, place)
    ax, y = labelled(ax, f"measured {label}", "predicted from the other runs"), optimizer.results[belief.runs, place]
    mean, _, low, high = belief.held_out().summary(level)
    ax.vlines(y, low, high, color=PALE, linewidth=1)
    ax.plot(y, mean, "o", color=BLUE, markersize=4)
    ax.axline((y[0], y[0]), slope=1, color=GREY, linewidth=0.8)
    return ax


class Slices:
    """Predictions where one or two inputs of a recipe change. Other parts of a mixture make up for them."""

    def __init__(self, optimizer: Optimizer, recipe: Point, outcome: int) -> None:
        self.optimizer, self.outcome, self.region = optimizer, outcome, optimizer.region()
        self.centre, self.label = optimizer.space.encode([recipe])[0], _label(optimizer, outcome)
        free = [place for place in range(len(self.centre)) if place not in self.region.fixed]
        spans = {place: self._predicted({place: self._grid(place)})[0] for place in free}
        spans = {
            place: np.nanmax(means) - np.nanmin(means) for place, means in spans.items() if np.isfinite(means).sum() > 1
        }
        self.by_effect = sorted(spans, key=lambda place: -spans[place])

    def _grid(self, place: int) -> np.ndarray:
        if number := self.optimizer.space.numbers.get(place):
            return number.from_unit(np.linspace(0, 1, _GRID_POINTS))
        return np.arange(len(self.optimizer.space.categories[place].levels), dtype=float)[:_GRID_POINTS]

    def _predicted(self, values: dict[int, np.ndarray], level: float = 0.9) -> np.ndarray:
        """The mean, the std and an interval, which are NaN where a sum's constraint is broken."""
        codes, history = np.tile(self.centre, (len(next(iter(values.values()))), 1)), self.optimizer.history
        codes[:, [*values]] = np.transpose([*values.values()])
        codes, is_possible = self.region.balanced(codes, [*values])
        predicted = history.belief(self.outcome).distribution(history.space.features(codes))
        return np.where(is_possible, predicted.summary(level), np.nan)

    def _set_axis(self, ax: Axes, side: str, place: int) -> None:
        space = self.optimizer.space
        if category := space.categories.get(place):
            labels = [plain(level, 16) for level in category.levels[:_GRID_POINTS]]
            getattr(ax, f"set_{side}ticks")(self._grid(place), labels, rotation=30 * (side == "x" and len(labels) > 3))
        elif space.numbers[place].is_log:
            ax.set(**{f"{side}scale": "log"})

    def plot_effect(self, place: int, level: float, ax: Axes | None = None) -> Axes:
        ax, grid = labelled(ax, plain(self.optimizer.input_names[place]), self.label), self._grid(place)
        mean, _, low, high = self._predicted({place: grid}, level)
        if place in self.optimizer.space.categories:
            ax.vlines(grid, low, high, color=PALE, linewidth=5)
            ax.plot(grid, mean, "o", color=BLUE)
        else:
            ax.fill_between(grid, low, high, color=PALE, linewidth=0)
            ax.plot(grid, mean, color=BLUE)
        ax.axvline(self.centre[place], color=ORANGE, linestyle=":")
        self._set_axis(ax, "x", place)
        return ax

    def plot_contour(self, ax: Axes | None = None) -> Axes:
        """Of the two inputs that matter most."""
        pair, space = self.by_effect[:2], self.optimizer.space
        ax = labelled(ax, *(plain(self.optimizer.input_names[place]) for place in pair))
        a, b = np.meshgrid(*map(self._grid, pair))
        mean = self._predicted(dict(zip(pair, (a.ravel(), b.ravel()), strict=True)))[0].reshape(a.shape)
        is_smooth = all(place in space.numbers for place in pair) and np.isfinite(mean).mean() > 0.1
        shown = ax.contourf(a, b, mean, 12) if is_smooth else ax.pcolormesh(a, b, mean, rasterized=True)
        ax.figure.colorbar(shown, ax=ax, label=self.label)
        ax.plot(
            *self.optimizer.history.codes[:, pair].T, "o", color="white", mec=GREY, ms=4, scalex=False, scaley=False
        )
        ax.plot(*self.centre[pair], "*", color=ORANGE, mec="white", markersize=15, clip_on=False, zorder=5)
        for side, place in zip("xy", pair, strict=True):
            self._set_axis(ax, side, place)
        return ax
