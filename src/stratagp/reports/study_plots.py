"""Plots of a study's progress, of the trade-off between its goals, and of its cross-validation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from stratagp.decisions import Optimizer
from stratagp.decisions.checking import HeldOut
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE, labelled, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _label(optimizer: Optimizer, index: int) -> str:
    return plain(optimizer.outcomes[index].name or "result", 32)


def _scatter_runs(ax: Axes, x: np.ndarray, y: np.ndarray, optimizer: Optimizer) -> Bool[np.ndarray, " runs"]:
    """Plot the runs as points, and return which of those shown meet the limits.

    Outliers and doubted results are left out, since they would compress the axis for all others.
    """
    is_set_aside = optimizer.is_outlier | optimizer.history.doubted_results.any(axis=1)
    is_shown, is_met = ~is_set_aside & optimizer.is_own, optimizer.meets_limits
    if not (is_own := optimizer.is_own).all():
        ax.plot(x[~is_own], y[~is_own], ".", color=GREY, label="other level")
    ax.plot(x[is_shown & is_met], y[is_shown & is_met], "o", color=PALE, label="run")
    if (is_shown & ~is_met).any():
        ax.plot(x[is_shown & ~is_met], y[is_shown & ~is_met], "x", color=GREY, label="misses a limit")
    return is_shown & is_met


def plot_progress(optimizer: Optimizer, goal: int = 0, ax: Axes | None = None) -> Axes:
    """Plot each run's result for one goal, and the best result so far that meets the limits."""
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
    """Plot the runs by two goals, with the Pareto front marked, and the predictions for the pending runs."""
    ax, names = labelled(ax, *(_label(optimizer, goal) for goal in goals)), [optimizer.outcomes[g].name for g in goals]
    _scatter_runs(ax, *optimizer.results[:, goals].T, optimizer)  # type: ignore[call-arg]
    front = np.reshape([[value[name] for name in names] for _, value in optimizer.pareto], (-1, 2))
    ax.plot(*front.T, "o", color=BLUE, label="Pareto-optimal")
    if optimizer.pending and optimizer.expected_gain is not None:
        (x, x_std), (y, y_std) = (optimizer.predict_distribution(optimizer.pending, n).mean_and_std() for n in names)
        ax.errorbar(x, y, y_std, x_std, "D", color=ORANGE, markersize=4, linewidth=0.8, label="next, ± 1 std")
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def plot_held_out(held_out: HeldOut, name: str, ax: Axes | None = None) -> Axes:
    """Plot each result against its prediction from the other folds."""
    ax, y = labelled(ax, f"measured {plain(name, 32)}", "predicted from other runs"), held_out.measured
    ax.vlines(y, held_out.lower, held_out.upper, color=PALE, linewidth=1)
    ax.plot(y, held_out.mean, "o", color=BLUE, markersize=4)
    ax.axline((y[0], y[0]), slope=1, color=GREY, linewidth=0.8)
    return ax
