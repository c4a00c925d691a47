"""Plots of a regressor's predictions against the true values."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import bdtrik

from stratagp.reports.assessment import NumberAssessment
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE, labelled, plain, some_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _observed(assessment: NumberAssessment, output: int) -> tuple[str, np.ndarray]:
    return plain(assessment.fitted.targets.names[output]), np.flatnonzero(~np.isnan(assessment.exact[:, output]))


def plot_predictions(assessment: NumberAssessment, ax: Axes | None = None, output: int = 0) -> Axes:
    """Plot the predicted against the observed values, with their 90% intervals, for up to 300 random rows.

    Args:
        assessment: a regressor's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.
        output: which of several targets to show, counted from 0.

    Returns:
        The axis.
    """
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
    """Plot the share of the true values that lie inside each central interval, against that interval's level.

    Args:
        assessment: a regressor's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.
        output: which of several targets to show, counted from 0.

    Returns:
        The axis.
    """
    ax = labelled(ax, "interval level (%)", "values inside (%)")
    levels, n_rows = np.linspace(0, 1, 41), np.sum(~np.isnan(assessment.y[:, output]))
    # The central 95% of a binomial count.
    low, high = np.ceil(bdtrik(np.array([[0.025], [0.975]]), n_rows, levels.clip(1e-9, 1 - 1e-9)))
    ax.fill_between(
        100 * levels, 100 * low / n_rows, 100 * high / n_rows, color="#dfe2e6", label="ideal, allowing for chance"
    )
    ax.plot(
        100 * levels, [100 * assessment.coverage(level, output) for level in levels], color=BLUE, label="this model"
    )
    ax.legend(frameon=False, loc="upper left")
    return ax


def plot_residuals(assessment: NumberAssessment, ax: Axes | None = None, output: int = 0) -> Axes:
    """Plot the errors against the predictions, for up to 1,000 random rows.

    Args:
        assessment: a regressor's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.
        output: which of several targets to show, counted from 0.

    Returns:
        The axis.
    """
    name, rows = _observed(assessment, output)
    rows = some_of(rows, 1000)
    ax = labelled(ax, f"predicted {name}", "observed − predicted")
    mean = assessment.mean[rows, output]
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(mean, assessment.errors()[rows, output], ".", color=BLUE, markersize=5, alpha=0.5, markeredgewidth=0)
    return ax
