"""Plots of predictions against the truth. `output` picks one of several targets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import binom

from stratagp.reports.assessment import ClassAssessment, NumberAssessment
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE, labelled, plain, some_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES_SHOWN = 20


def _observed(assessment: NumberAssessment, output: int) -> tuple[str, np.ndarray]:
    return plain(assessment.model.target_names_[output]), np.flatnonzero(~np.isnan(assessment.exact[:, output]))


def plot_predictions(assessment: NumberAssessment, ax: Axes | None = None, output: int = 0) -> Axes:
    """Predicted against observed, with 90% intervals, for up to 300 rows."""
    name, rows = _observed(assessment, output)
    rows = some_of(rows, 300)
    ax = labelled(ax, f"observed {name}", "predicted")
    if not len(rows):
        return ax
    y, mean = assessment.y[rows, output], assessment.mean[rows, output]
    lower, upper = (end[:, output] for end in assessment.interval(rows))
    nearest = assessment.fitted.numbers.scale.nearest
    mean = nearest(mean, y)
    lower, upper = nearest(lower, mean), nearest(upper, mean)
    inside = (lower <= y) & (y <= upper)
    ax.vlines(y, lower, upper, color=PALE, linewidth=1)
    ax.plot(y[inside], mean[inside], ".", color=BLUE, markersize=5, label="inside its 90% interval")
    ax.plot(y[~inside], mean[~inside], "x", color=ORANGE, markersize=4, label="outside")
    ax.plot([y.min(), y.max()], [y.min(), y.max()], color=GREY, linewidth=0.8)
    ax.legend(frameon=False, loc="upper left")
    return ax


def plot_calibration(assessment: NumberAssessment, ax: Axes | None = None, output: int = 0) -> Axes:
    """The share of targets inside each central interval, against that interval's level."""
    ax = labelled(ax, "interval level (%)", "values inside (%)")
    levels, n_rows = np.linspace(0, 1, 41), np.sum(~np.isnan(assessment.y[:, output]))
    low, high = binom.interval(0.95, n_rows, levels)
    ax.fill_between(
        100 * levels, 100 * low / n_rows, 100 * high / n_rows, color="#dfe2e6", label="ideal, allowing for chance"
    )
    ax.plot(
        100 * levels, [100 * assessment.coverage(level, output) for level in levels], color=BLUE, label="this model"
    )
    ax.legend(frameon=False, loc="upper left")
    return ax


def plot_residuals(assessment: NumberAssessment, ax: Axes | None = None, output: int = 0) -> Axes:
    """Errors against predictions, for up to 1,000 rows."""
    name, rows = _observed(assessment, output)
    rows = some_of(rows, 1000)
    ax = labelled(ax, f"predicted {name}", "observed − predicted")
    mean = assessment.mean[rows, output]
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(mean, assessment.errors()[rows, output], ".", color=BLUE, markersize=5, alpha=0.5, markeredgewidth=0)
    return ax


def plot_reliability(assessment: ClassAssessment, ax: Axes | None = None) -> Axes:
    """How often the top class is right, against its stated probability."""
    ax = labelled(ax, "stated probability of the top class (%)", "right (%)")
    counts, confidence, accuracy = assessment.reliability()
    ax.plot([0, 100], [0, 100], color=GREY, linewidth=0.8)
    ax.scatter(100 * confidence, 100 * accuracy, s=15 + 150 * counts / counts.max(), color=BLUE, zorder=3)
    for count, x, y in zip(counts, 100 * confidence, 100 * accuracy, strict=True):
        ax.annotate(f"{count:,}", (x, y), xytext=(0, 9), textcoords="offset points", ha="center", fontsize=8)
    ax.set(xlim=(0, 106), ylim=(-4, 114))
    return ax


def plot_confusion(assessment: ClassAssessment, ax: Axes | None = None) -> Axes:
    """Rows counted by true and predicted class, for the 20 commonest classes."""
    ax = labelled(ax, "predicted", "true")
    n_classes = len(assessment.class_names)
    matrix = np.bincount(assessment.codes * n_classes + assessment.predicted, minlength=n_classes**2).reshape(
        n_classes, -1
    )
    shown = np.sort(np.argsort(-matrix.sum(axis=1), kind="stable")[:_MOST_CLASSES_SHOWN])
    shares = (matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1))[np.ix_(shown, shown)]
    edges = np.arange(len(shown) + 1) - 0.5
    ax.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(matrix[np.ix_(shown, shown)]):
        if count or len(shown) <= 6:
            colour = "white" if shares[row, column] > 0.55 else "black"
            ax.text(
                column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=min(10, 80 / len(shown))
            )
    names = [plain(assessment.class_names[index], 16) for index in shown]
    slanted = sum(map(len, names)) > 28
    ax.set_xticks(
        range(len(shown)),
        names,
        rotation=(35 if len(shown) <= 10 else 90) * slanted,
        ha="right" if slanted and len(shown) <= 10 else "center",
    )
    ax.set_yticks(range(len(shown)), names)
    ax.set_ylim(edges[-1], edges[0])
    return ax
