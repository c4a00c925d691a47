"""Plots along time: survival, and a forecast with its backtests."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from stratagp.common.errors import DataWarning, InputError
from stratagp.common.shapes import Rows
from stratagp.encoding import ColumnEncoder
from stratagp.encoding.date_column import DateColumn
from stratagp.encoding.folds import time_folds
from stratagp.fitted import FittedModel
from stratagp.models import PredictiveDistribution
from stratagp.reports.assessment import Assessment
from stratagp.reports.assessment.lifetimes import LifetimeAssessment
from stratagp.reports.drawing import BLUE, GREY, ORANGE, labelled, plain, some_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_TIMES, _MOST_UNITS, _MOST_ROWS = 30, 500, 4000
_FEWEST_TO_SPLIT = 90
_FUTURE_SHARE = 0.2  # The length of the plotted forecast, as a share of the training period.


def plot_survival(assessment: LifetimeAssessment, ax: Axes | None = None) -> Axes:
    """Plot the predicted share of units that still run beside Kaplan–Meier's estimate of it, against time.

    The units are split into thirds by their predicted lifetime, if there are enough.

    Args:
        assessment: the assessment of a model of lifetimes.
        ax: the Matplotlib axis to draw on. By default a new figure is made.

    Returns:
        The axis.
    """
    ax = labelled(ax, plain(assessment.fitted.targets.names[0]), "still running (%)")
    order = np.argsort(assessment.mean[:, 0])
    names = (
        ["short-lived third", "middle third", "long-lived third"] if len(order) >= _FEWEST_TO_SPLIT else ["all units"]
    )
    for name, rows, colour in zip(names, np.array_split(order, len(names)), (ORANGE, GREY, BLUE), strict=False):
        times, survival = assessment.observed_survival(rows)
        grid, predicted = np.linspace(0, times[-1], _N_TIMES), assessment.distribution_at(some_of(rows, _MOST_UNITS))
        ax.step(times, 100 * survival, where="post", color=colour, linewidth=1, label=name)
        ax.plot(grid, [100 * (1 - predicted.cdf(time).mean()) for time in grid], "--", color=colour)
    ax.legend(frameon=False, fontsize="small")
    return ax


def clock_of(fitted: FittedModel) -> ColumnEncoder | None:
    """Return the input column that holds the time, or None if the model was fitted without one."""
    times = fitted.known_rows.times[:1] if fitted.known_rows else ()
    return next(
        (each for each in fitted.inputs.columns if each.kind != "category" and set(times) & set(each.features)), None
    )


def _by_time(column: ColumnEncoder, x: Rows, *cells: np.ndarray) -> list[Any]:
    """Return the distinct times, and for each array in `cells` its mean at each time."""
    times, places = np.unique(column.values_of(x[:, column.features]), return_inverse=True)
    means = [np.bincount(places, each) / np.bincount(places) for each in cells]
    return [times.astype("datetime64[s]") if column.clock == "date" else times, *means]


def _draw(
    ax: Axes, column: ColumnEncoder, x: Rows, predicted: PredictiveDistribution, output: int, **style: Any
) -> None:
    mean, _, lower, upper = predicted.summary(0.9).reshape(4, len(x), -1)[..., output]
    times, mean, lower, upper = _by_time(column, x, mean, lower, upper)
    ax.plot(times, mean, linewidth=1.2, **style)
    ax.fill_between(times, lower, upper, color=style["color"], alpha=0.2, linewidth=0)


def _future(column: ColumnEncoder, x: Rows) -> Rows:
    times = np.unique(column.values_of(x[:, column.features]))
    later = times[-1] + np.median(np.diff(times)) * np.arange(1, min(int(_FUTURE_SHARE * len(times)), _MOST_ROWS) + 2)
    return column.encode_numbers(later).features  # type: ignore[attr-defined]


def plot_forecast(assessment: Assessment, ax: Axes | None = None, output: int = 0) -> Axes:
    """Plot the history, the backtests that the fit made, and the forecast.

    The forecast is for the assessed rows if they are new. Otherwise there is one only if time is the only input.

    Args:
        assessment: the assessment of a model that was fitted with `time`.
        ax: the Matplotlib axis to draw on. By default a new figure is made.
        output: which of several targets to show, counted from 0.

    Returns:
        The axis.
    """
    from stratagp.fitting.discover.design import N_FOLDS  # Other reports should not wait for the fitting code.

    fitted, is_new = assessment.fitted, not assessment.is_of_training_rows
    if (column := clock_of(fitted)) is None:
        raise InputError("A forecast needs a model that was fitted with `time`, and has it among its inputs.")
    ax, x, y = labelled(ax, plain(column.name), plain(fitted.targets.names[output])), assessment.x, assessment.y  # type: ignore[attr-defined]
    if (kept := assessment.training.coreset) and kept.times is not None and (held_out := assessment.training.held_out):
        with warnings.catch_warnings(category=DataWarning, action="ignore"):
            past = fitted.inputs.transform(kept.inputs)
        x, y, places = np.vstack([past, x]), np.vstack([kept.targets, y]), held_out.places(past)
        for number, fold in enumerate(time_folds(kept.times, None, N_FOLDS - 1)):
            if len(rows := some_of(np.flatnonzero(fold.test & (places >= 0)), _MOST_ROWS)):
                backtest = fitted.held_out_distribution(held_out, places[rows])
                _draw(ax, column, past[rows], backtest, output, color=ORANGE, label="backtests" * (not number))
                ax.axvline(_by_time(column, past[rows])[0][0], color=ORANGE, linewidth=0.6, linestyle=":")
    if is_new or column.width == fitted.inputs.width:
        ahead = assessment.x[some_of(np.arange(len(assessment.x)), _MOST_ROWS)] if is_new else _future(column, x)
        _draw(ax, column, ahead, fitted.distribution(ahead), output, color=BLUE, label="forecast")
    is_known = ~np.isnan(y[:, output])
    ax.plot(
        *_by_time(column, x[is_known], y[is_known, output]),
        ".",
        color="#333",
        markersize=2.5,
        label="observed",
        rasterized=True,
    )
    ax.tick_params(axis="x", labelrotation=35 * isinstance(column, DateColumn))
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax
