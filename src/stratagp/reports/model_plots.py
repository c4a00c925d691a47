"""Plots of what a model has learnt."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

# Its layers are looked up only when used, because they load JAX, which the default model does not need.
import stratagp
from stratagp.common.errors import InputError
from stratagp.common.shapes import Rows
from stratagp.encoding import ColumnEncoder
from stratagp.models import Predictor, Stack
from stratagp.models.base import lead_of
from stratagp.reports.assessment import Assessment
from stratagp.reports.drawing import BLUE, GREY, PALE, labelled, plain, some_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from stratagp.layers import Layer

_MOST_BARS = 12
_GRID_POINTS = 80


def leading_columns(assessment: Assessment) -> list[ColumnEncoder]:
    """Return the columns that the model uses, the most important first."""
    by_name = {column.name: column for column in assessment.fitted.inputs.columns}
    return [by_name[name] for name in assessment.importance if by_name[name].features]


def plot_importance(assessment: Assessment, ax: Axes | None = None) -> Axes:
    """Plot the twelve most important inputs' shares of the variation in the predictions.

    Args:
        assessment: the model's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.

    Returns:
        The axis.
    """
    ax = labelled(ax, "share of the variation (%)", "")
    names = [column.name for column in leading_columns(assessment)[:_MOST_BARS]]
    ax.barh(range(len(names)), [100 * assessment.importance[name] for name in names], color=BLUE, height=0.6)
    ax.set_yticks(range(len(names)), [plain(name, 22) for name in names])
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    return ax


def _grid_over(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.005, 0.995], axis=0)
    return np.linspace(low, high, _GRID_POINTS)


def plot_training(assessment: Assessment, ax: Axes | None = None) -> Axes:
    """Plot the training objective per row at each step. Its steep start is cut off.

    Args:
        assessment: the model's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.

    Returns:
        The axis.
    """
    ax = labelled(ax, "step", "objective per row")
    history = assessment.fitted.history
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


def shown_layers(assessment: Assessment) -> list[Layer | Literal["hidden", "last"]]:
    """Return the layers in order, as `plot_layer` numbers them. For the default model, they are its first member's."""
    if not (model := lead_of(assessment.fitted.model)).only_numpy and isinstance(model, stratagp.models.DeepGP):
        return [*model.hidden, model.signal]
    if not isinstance(model, Stack):
        return []
    return ["hidden", "last"] if "frequencies0" in model.committees[0].members[0].weights else ["last"]


def maps_columns(layer: Layer | str) -> bool:
    """Return whether a layer transforms each column on its own."""
    if isinstance(layer, str):
        return False
    from stratagp.layers.columns import ColumnLayer

    return isinstance(layer, stratagp.layers.WarpLayer | ColumnLayer)


def _member_outputs(assessment: Assessment, layer: str, x: Rows) -> Rows:
    """Return the first member's hidden units at x, or its predicted mean if `layer` is "last"."""
    stack = assessment.fitted.predictor.prepared
    assert isinstance(stack, Stack)
    committee = stack.committees[0]
    x = committee.cliff.with_sides(x) if committee.cliff else x
    if layer == "last":
        return committee.by_member(x).mean[0]
    return committee.members[0].hidden_units(committee.columns(x))


def _sparse_layer_means(assessment: Assessment, x: Rows) -> list[Rows]:
    return Predictor(lead_of(assessment.fitted.model)).layer_means(x)


def _places(assessment: Assessment, index: int) -> dict[int, int]:
    """Map each encoded feature to its index among the inputs of layer `index`."""
    sources = getattr(shown_layers(assessment)[0], "sources", None) if index else None
    sources = list(range(assessment.x.shape[1])) if sources is None else sources
    return {feature: sources.index(feature) for feature in sources}


def _plot_column_maps(assessment: Assessment, index: int, ax: Axes | None) -> Axes:
    ax = labelled(ax, "input (standard deviations)", "warped input")
    grid = _grid_over(assessment.x)
    warped, places = _sparse_layer_means(assessment, grid)[index], _places(assessment, index + 1)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    numbers = [column for column in leading_columns(assessment) if column.kind not in ("category", "text")][:4]
    for column in numbers:
        ax.plot(grid[:, column.features[0]], warped[:, places[column.features[0]]], label=" " + plain(column.name, 20))
    if numbers:
        ax.legend(frameon=False, fontsize=8)
    return ax


def plot_layer(assessment: Assessment, index: int, ax: Axes | None = None) -> Axes:
    """Plot what one layer has learnt: a curve for each column that it warps, or else its strongest function.

    Args:
        assessment: the model's assessment.
        index: the layer, counted from 0 at the inputs. The default model's are those of its first member.
        ax: the Matplotlib axis to draw on. By default a new figure is made.

    Returns:
        The axis.
    """
    layers = shown_layers(assessment)
    if not 0 <= index < len(layers):
        raise InputError(f"The model has {len(layers)} layers, numbered from 0, so there is no layer {index}.")
    layer = layers[index]
    if maps_columns(layer):
        return _plot_column_maps(assessment, index, ax)
    x = assessment.x[some_of(np.arange(len(assessment.x)), 1500)] * ~assessment.fitted.hidden_features
    if isinstance(layer, str):
        # The default model's last layer sees the inputs too, so both layers are plotted over the inputs.
        inputs, learnt = x, _member_outputs(assessment, layer, x)
    else:
        inputs, outputs = [x, *_sparse_layer_means(assessment, x)][index : index + 2]
        if isinstance(layer, stratagp.layers.GPLayer) and layer.mean_function is not None:
            outputs = outputs - layer.mean_function(inputs)
        learnt = outputs[:, : layer.noise_width]
    learnt = learnt[:, learnt.std(axis=0).argmax()]

    # A hidden layer's identity mean keeps each input's meaning, as long as the layer does not change the width.
    numbers_first = sorted(leading_columns(assessment), key=lambda column: column.kind in ("category", "text"))
    place_of = _places(assessment, index)
    numbers_first = [column for column in numbers_first if not assessment.fitted.hidden_features[column.features[0]]]
    leading = numbers_first[:2] if inputs.shape[1] > max(place_of.values()) else []
    if leading:
        names = [
            plain(column.name, 22) + (", as the layer sees it" if inputs is not x else ", standardised")
            for column in leading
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
    # The colour scale has a minimum range, so that a layer that does almost nothing looks flat.
    reach = max(np.abs(learnt).max(), 0.1)
    colours: dict[str, Any] = {"cmap": "coolwarm", "vmin": -reach, "vmax": reach} if meaning == "shift" else {}
    dots = ax.scatter(places[:, 0], places[:, 1], c=learnt, s=12, linewidths=0, rasterized=True, **colours)
    ax.figure.colorbar(dots, ax=ax, label=meaning)
    return ax
