"""What all plots share."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

from stratagp.common.messages import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

BLUE, PALE, ORANGE, GREY = "#1f5fa8", "#a9c7e8", "#c8500a", "#7a7f87"


def plain(text: object, most: int = 40) -> str:
    """A user's text as a label: short, with nothing that SVG forbids, and never read as mathematics."""
    shown = printable(str(text)).translate({0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"})
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def labelled(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    """The given axis, or a new one, with its labels set."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def ticks_overlap(axis: Axis) -> bool:
    """After drawing. Slanted labels are parallel, so they need only their height between them."""
    low, high = sorted(axis.get_view_interval())
    shown = [label for label, at in zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=False) if low <= at <= high]
    if any(label.get_rotation() for label in shown):
        return False
    # A browser's font may be wider than Matplotlib's.
    boxes = [label.get_window_extent().expanded(1.15, 1) for label in shown if label.get_text()]
    return any(first.overlaps(second) for first, second in pairwise(boxes))


def separate_ticks(ax: Axes) -> None:
    """Use fewer ticks, or else smaller named ones, until no labels overlap."""
    from matplotlib.ticker import MaxNLocator

    for n_bins, size in ((5, 8), (3, 6), (2, 5), (1, 5)):
        ax.figure.canvas.figure.draw_without_rendering()
        if not (crowded := [axis for axis in (ax.xaxis, ax.yaxis) if ticks_overlap(axis)]):
            return
        for axis in crowded:
            if isinstance(locator := axis.get_major_locator(), MaxNLocator):
                locator.set_params(nbins=n_bins, min_n_ticks=min(n_bins, 2))
            else:
                axis.set_tick_params(labelsize=size)


def some_of(rows: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " some"]:
    """A fixed random choice, so that a plot of a large table stays readable."""
    return np.random.default_rng(0).permutation(rows)[:most]
