"""Plots how the prediction changes with one input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.names import resolve_name
from stratagp.encoding import ColumnEncoder
from stratagp.encoding.cells import as_labels
from stratagp.encoding.text_column import TextColumn
from stratagp.fitted.words import telling_words
from stratagp.reports.assessment import Assessment, ClassAssessment
from stratagp.reports.drawing import BLUE, labelled, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 6
_GRID_POINTS = 80
# If the standardised inputs vary less than this in some direction, they obey a constraint, such as summing to 1.
_LEAST_FREE_VARIANCE = 0.01


def _line_through(typical: np.ndarray, x: np.ndarray, numbers: list[int], feature: int) -> np.ndarray:
    """Return rows on a line through `typical` along which one feature varies.

    The other numbers change only as far as a linear constraint in the data requires.
    """
    direction, place = np.eye(x.shape[1])[feature], numbers.index(feature)
    if 2 * len(numbers) <= len(x):
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x[:, numbers].T)))
        free = axes[:, variances > _LEAST_FREE_VARIANCE]
        along = free @ free[place]
        direction[numbers] = along / along[place] if along[place] > 1e-3 else direction[numbers]
    direction[np.abs(direction) < 0.01] = 0
    moving = direction != 0
    ends = (np.quantile(x, [0.005, 0.995], axis=0) - typical)[:, moving] / direction[moving]
    steps = np.linspace(min(ends.min(axis=0).max(), 0), max(ends.max(axis=0).min(), 0), _GRID_POINTS)
    return typical + np.outer(steps, direction)


def _sweep(assessment: Assessment, column: ColumnEncoder) -> tuple[Any, np.ndarray]:
    """Return values of one column to plot, and the encoded row that a typical row becomes with each."""
    x, features, encoder = assessment.x, list(column.features), assessment.fitted.inputs
    typical = x[np.argmin(np.sum((x - np.median(x, axis=0)) ** 2, axis=1))]
    if column.kind == "category":
        inputs, places = encoder.locate(assessment.inputs, [column.name])
        labels = as_labels(inputs.column(places[column.name]))[assessment.rows]
        common = labels.drop_nulls().alias("level").value_counts().sort(["count", "level"], descending=[True, False])
        values: Any = common["level"].head(10).to_list()
        encoded = x[[(labels == value).arg_true()[0] for value in values]][:, features]
    elif isinstance(column, TextColumn):
        values = telling_words(assessment.fitted, column, typical)
        encoded = column.encode(pl.Series(values)).features
    elif column.kind == "date":
        filled = x[x[:, features[-1]] == 0] if column.n_empty else x
        encoded = np.unique(filled[:, features], axis=0)
        encoded = encoded[:: -(-len(encoded) // (3 * _GRID_POINTS)) or 1]
        seconds = column.centre + column.scale * encoded[:, 0]
        values = seconds.astype("datetime64[s]") if column.clock == "date" else seconds / 3600
    elif column.kind != "number":
        values = column.values_of(x[:, features])
        values = np.unique(np.quantile(values, np.linspace(0, 1, _GRID_POINTS), method="nearest"))
        encoded = column.encode_numbers(values).features  # type: ignore[attr-defined]
    else:
        numbers = [other.features[0] for other in encoder.columns if other.kind == "number"]
        rows = _line_through(typical, x, numbers, features[0])
        rows[:, features[1:]] = 0
        return column.centre + column.scale * rows[:, features[0]], rows
    rows = np.tile(typical, (len(encoded), 1))
    rows[:, features] = encoded
    return values, rows


def plot_effect(assessment: Assessment, column: str, ax: Axes | None = None, output: int = 0) -> Axes:
    """Plot the prediction, with its 90% band, as one input varies and the others stay at the most typical row.

    Inputs that the data ties to this one, such as the other parts of a mixture, move along. For a text, the plot
    shows the words that lower and raise the prediction most.

    Args:
        assessment: the model's assessment.
        column: the input's name.
        ax: the Matplotlib axis to draw on. By default a new figure is made.
        output: which of several targets to show, counted from 0.

    Returns:
        The axis.
    """
    fitted = assessment.fitted
    info = fitted.inputs.columns[fitted.inputs.names.index(resolve_name(column, fitted.inputs.names))]
    if not info.features:
        raise InputError(f"The model does not use {info.name!r}: {info.reason}.")
    values, rows = _sweep(assessment, info)
    classifies, discrete = isinstance(assessment, ClassAssessment), info.kind in ("category", "text")
    unit = " (hours)" if info.clock in ("time", "duration") else ""
    ax = labelled(ax, plain(info.name) + unit, "probability" if classifies else plain(fitted.targets.names[output], 30))
    if not len(rows):
        return ax
    places = np.arange(len(values)) if discrete else values

    def draw(middle: np.ndarray, lower: np.ndarray, upper: np.ndarray, **style: Any) -> None:
        [line] = ax.plot(places, middle, "o" if discrete else "-", zorder=3, **style)
        if discrete:
            ax.vlines(places, lower, upper, color=line.get_color(), alpha=0.3, linewidth=6)
        else:
            ax.fill_between(places, lower, upper, color=line.get_color(), alpha=0.18, linewidth=0)

    if isinstance(assessment, ClassAssessment):
        probabilities = fitted.predictor.probabilities(rows)
        lower, upper = np.quantile(fitted.predictor.probability_draws(rows), [0.05, 0.95], axis=2)
        # Of two classes only one is drawn, since the other is its complement. A rare class then fills the axis.
        shown = np.argsort(-probabilities.max(axis=0))[:_MOST_LINES]
        for code in [assessment.key_class] if len(assessment.class_names) == 2 else np.sort(shown).tolist():
            # The space keeps Matplotlib from hiding a label that starts with an underscore.
            draw(
                probabilities[:, code],
                lower[:, code],
                upper[:, code],
                label=" " + plain(assessment.class_names[code], 18),
                color=BLUE if len(assessment.class_names) == 2 else f"C{code}",
            )
        ax.legend(frameon=False, fontsize=8, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    else:
        mean, _, lower, upper = fitted.distribution(rows).summary(0.9).reshape(4, len(rows), -1)[..., output]
        if (scale := fitted.numbers.scale).wraps_at is not None:
            mean = np.unwrap(mean, period=2 * np.pi * scale.scale[0])
        draw(mean, scale.nearest(lower, mean), scale.nearest(upper, mean), color=BLUE)
    if discrete:
        ax.set_xticks(places, [plain(value, 14) for value in values], rotation=35, ha="right")
        ax.set_xlim(-0.5, len(values) - 0.5)
    elif info.clock == "date":
        ax.tick_params(axis="x", labelrotation=35)
    return ax
