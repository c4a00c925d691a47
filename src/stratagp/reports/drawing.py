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
    """Turn a user's text into a label: short, with nothing that SVG forbids, and never read as mathematics."""
    shown = printable(str(text)).translate({0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"})
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def labelled(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    """Return the given axis, or a new one, with its labels set."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def with_plain_numbers(axis: Axis) -> None:
    """Write large ticks in full, as 1,500,000, where Matplotlib would put a power of ten in a corner."""
    from matplotlib.ticker import ScalarFormatter

    low, high = sorted(axis.get_view_interval())
    is_large = 1e4 <= max(-low, high) < 1e10 and high - low >= 10
    if is_large and isinstance(axis.get_major_formatter(), ScalarFormatter):
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}".replace("-", "−"))


def ticks_overlap(axis: Axis) -> bool:
    """Return whether two tick labels touch in the present layout. Slanted labels are parallel, so they never do."""
    low, high = sorted(axis.get_view_interval())
    shown = [label for label, at in zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=False) if low <= at <= high]
    if any(label.get_rotation() for label in shown):
        return False
    # A browser's font may be wider than Matplotlib's.
    boxes = [label.get_window_extent().expanded(1.15, 1) for label in shown if label.get_text()]
    return any(first.overlaps(second) for first, second in pairwise(boxes))


def separate_ticks(ax: Axes) -> None:
    """Lay the figure out. While tick labels overlap, use fewer ticks, or smaller labels if the ticks are named."""
    from matplotlib.layout_engine import TightLayoutEngine
    from matplotlib.ticker import MaxNLocator

    # The report's figures have no layout engine attached, because saving would then lay them out a second time.
    figure = ax.figure.canvas.figure
    engine = figure.get_layout_engine() or TightLayoutEngine(pad=0.5)
    for n_bins, size in ((5, 8), (3, 6), (2, 5), (1, 5)):
        engine.execute(figure)
        if not (crowded := [axis for axis in (ax.xaxis, ax.yaxis) if ticks_overlap(axis)]):
            return
        for axis in crowded:
            if isinstance(locator := axis.get_major_locator(), MaxNLocator):
                locator.set_params(nbins=n_bins, min_n_ticks=min(n_bins, 2))
            else:
                axis.set_tick_params(labelsize=size)


def some_of(rows: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " some"]:
    """Return the same random choice of rows on every call, so that a plot of a large table stays readable."""
    return np.random.default_rng(0).permutation(rows)[:most]
