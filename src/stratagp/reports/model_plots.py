"""Plots of what a model has learnt."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.names import resolve_name
from stratagp.encoding import ColumnEncoder
from stratagp.encoding.cells import as_labels
from stratagp.layers import GPLayer, Layer, WarpLayer
from stratagp.layers.columns import ColumnLayer
from stratagp.models import DeepGP
from stratagp.models.pooled import PooledGP
from stratagp.reports.assessment import Assessment, ClassAssessment
from stratagp.reports.drawing import BLUE, GREY, PALE, labelled, plain, some_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 12
_MOST_LINES = 6
_GRID_POINTS = 80


def leading_columns(assessment: Assessment) -> list[ColumnEncoder]:
    """The columns that the model uses, most important first."""
    by_name = {column.name: column for column in assessment.fitted.inputs.columns}
    return [by_name[name] for name in assessment.importance if by_name[name].features]


def plot_importance(assessment: Assessment, ax: Axes | None = None) -> Axes:
    """The leading inputs' shares of the variation in the predictions."""
    ax = labelled(ax, "share of the variation (%)", "")
    names = [column.name for column in leading_columns(assessment)[:_MOST_BARS]]
    ax.barh(range(len(names)), [100 * assessment.importance[name] for name in names], color=BLUE, height=0.6)
    ax.set_yticks(range(len(names)), [plain(name, 22) for name in names])
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    return ax


def _grid_over(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.005, 0.995], axis=0)
    return np.linspace(low, high, _GRID_POINTS)


def _sweep(assessment: Assessment, column: ColumnEncoder) -> tuple[Any, np.ndarray]:
    """Values of one column, and the encoded rows that a typical row becomes with each."""
    x, features, encoder = assessment.x, list(column.features), assessment.fitted.inputs
    if column.kind == "category":
        inputs, places = encoder.locate(assessment.inputs, [column.name])
        labels = as_labels(inputs.column(places[column.name]))[assessment.rows]
        common = labels.drop_nulls().alias("level").value_counts().sort(["count", "level"], descending=[True, False])
        values: Any = common["level"].head(10).to_list()
        encoded = x[[(labels == value).arg_true()[0] for value in values]][:, features]
    elif column.kind == "date":
        filled = x[x[:, features[-1]] == 0] if column.n_empty else x
        encoded = np.unique(filled[:, features], axis=0)
        encoded = encoded[:: -(-len(encoded) // (3 * _GRID_POINTS)) or 1]
        seconds = column.centre + column.scale * encoded[:, 0]
        values = seconds.astype("datetime64[s]") if column.clock == "date" else seconds / 3600
    else:
        encoded = np.zeros((_GRID_POINTS, len(features)))
        encoded[:, 0] = _grid_over(x[:, features[0]])
        values = column.centre + column.scale * encoded[:, 0]
    typical = x[np.argmin(np.sum((x - np.median(x, axis=0)) ** 2, axis=1))]
    rows = np.tile(typical, (len(encoded), 1))
    rows[:, features] = encoded
    return values, rows


def plot_effect(assessment: Assessment, column: str, ax: Axes | None = None, output: int = 0) -> Axes:
    """The prediction as one input varies, with the others held at the most typical row."""
    fitted = assessment.fitted
    info = fitted.inputs.columns[fitted.inputs.names.index(resolve_name(column, fitted.inputs.names))]
    if not info.features:
        raise InputError(f"The model does not use {info.name!r}: {info.reason}.")
    values, rows = _sweep(assessment, info)
    classifies, discrete = isinstance(assessment, ClassAssessment), info.kind == "category"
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
        for code in np.sort(np.argsort(-probabilities.max(axis=0))[:_MOST_LINES]):
            # The space keeps Matplotlib from hiding a label that starts with an underscore.
            draw(
                probabilities[:, code],
                lower[:, code],
                upper[:, code],
                label=" " + plain(assessment.class_names[code], 18),
                color=f"C{code}",
            )
        ax.legend(frameon=False, fontsize=8, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    else:
        predicted = fitted.distribution(rows)
        draw(
            *(part.reshape(len(rows), -1)[:, output] for part in (predicted.mean, *predicted.interval(0.9))),
            color=BLUE,
        )
    if discrete:
        ax.set_xticks(places, [plain(value, 14) for value in values], rotation=35, ha="right")
        ax.set_xlim(-0.5, len(values) - 0.5)
    elif info.clock == "date":
        ax.tick_params(axis="x", labelrotation=35)
    return ax


def plot_training(assessment: Assessment, ax: Axes | None = None) -> Axes:
    """The objective per row at each step. The steep start is cut off."""
    ax = labelled(ax, "step", "objective per row")
    history = assessment.model.history_
    objective = np.array(history.objective)
    for stage, (start, stop) in enumerate(pairwise([*history.stage_starts, len(objective)])):
        steps = np.arange(start, stop)
        groups = np.array_split(steps, min(len(steps), 150)) if len(steps) else []
        ax.plot(
            [group.mean() for group in groups],
            [np.median(objective[group]) for group in groups],
            color=f"C{stage}",
            label=["all layers", "larger last layer"][stage > 0],
        )
    if len(objective) > 20:
        low, high = np.quantile(objective, 0.12), objective.max()
        ax.set_ylim(low - 0.05 * (high - low) - 1e-6, high + 0.05 * (high - low) + 1e-6)
    if len(history.stage_starts) > 1:
        ax.legend(frameon=False, loc="lower right")
    return ax


def plot_pool(model: PooledGP, ax: Axes | None = None) -> Axes:
    """Each member's weight in the pooled mean, averaged over the outputs."""
    ax = labelled(ax, "weight (%)", "")
    names = ["deep GP", *(f"{member.view.kind} view" for member in model.members)]
    ax.barh(names, 100 * model.weights.value.mean(axis=0), color=BLUE, height=0.6)
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    return ax


def shown_layers(assessment: Assessment) -> list[Layer]:
    """The layers in order, as `plot_layer` numbers them. An exact GP has none."""
    model = assessment.model.model_
    return [*model.hidden, model.signal] if isinstance(model, DeepGP) else []


def _places(assessment: Assessment, index: int) -> dict[int, int]:
    """Where each encoded feature lies among the inputs of layer `index`."""
    first = shown_layers(assessment)[0]
    sources = first.sources if index and isinstance(first, ColumnLayer) else list(range(assessment.x.shape[1]))
    return {feature: sources.index(feature) for feature in sources}


def _plot_column_maps(assessment: Assessment, index: int, ax: Axes | None) -> Axes:
    ax = labelled(ax, "input (standard deviations)", "warped input")
    grid = _grid_over(assessment.x)
    warped, places = assessment.fitted.predictor.layer_means(grid)[index], _places(assessment, index + 1)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    numbers = [column for column in leading_columns(assessment) if column.kind != "category"][:4]
    for column in numbers:
        ax.plot(grid[:, column.features[0]], warped[:, places[column.features[0]]], label=" " + plain(column.name, 20))
    if numbers:
        ax.legend(frameon=False, fontsize=8)
    return ax


def plot_layer(assessment: Assessment, index: int, ax: Axes | None = None) -> Axes:
    """What layer `index` does: the curves of a warp or a column map, or a GP's strongest function over its input."""
    layers = shown_layers(assessment)
    if not 0 <= index < len(layers):
        raise InputError(f"The model has {len(layers)} layers, numbered from 0, so there is no layer {index}.")
    layer = layers[index]
    if isinstance(layer, WarpLayer | ColumnLayer):
        return _plot_column_maps(assessment, index, ax)
    x = assessment.x[some_of(np.arange(len(assessment.x)), 1500)]
    inputs, outputs = [x, *assessment.fitted.predictor.layer_means(x)][index : index + 2]
    if isinstance(layer, GPLayer) and layer.mean_function is not None:
        outputs = outputs - layer.mean_function(inputs)
    learnt = outputs[:, : layer.noise_width]
    learnt = learnt[:, learnt.std(axis=0).argmax()]

    # The identity means keep each input's meaning from layer to layer, as long as the width stays.
    numbers_first = sorted(leading_columns(assessment), key=lambda column: column.kind == "category")
    place_of = _places(assessment, index)
    leading = numbers_first[:2] if inputs.shape[1] > max(place_of.values()) else []
    if leading:
        names = [
            plain(column.name, 22) + (", as the layer sees it" if index else ", standardised") for column in leading
        ]
        places = inputs[:, [place_of[column.features[0]] for column in leading]]
    else:
        names, places = ["layer input 1", "layer input 2"], inputs[:, :2]
    meaning = "output" if index == len(layers) - 1 else "shift"
    if places.shape[1] == 1:
        ax = labelled(ax, names[0], meaning)
        ax.plot(places[:, 0], learnt, ".", color=BLUE, markerfacecolor=PALE, markersize=4)
        return ax
    ax = labelled(ax, *names)
    # A fixed least range, so that a layer that does next to nothing also looks like it.
    reach = max(np.abs(learnt).max(), 0.1)
    colours: dict[str, Any] = {"cmap": "coolwarm", "vmin": -reach, "vmax": reach} if meaning == "shift" else {}
    dots = ax.scatter(places[:, 0], places[:, 1], c=learnt, s=12, linewidths=0, rasterized=True, **colours)
    ax.figure.colorbar(dots, ax=ax, label=meaning)
    return ax
