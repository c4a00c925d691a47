"""What all plots share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

from stratagp.common.messages import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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


def some_of(rows: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " some"]:
    """A fixed random choice, so that a plot of a large table stays readable."""
    return np.random.default_rng(0).permutation(rows)[:most]
