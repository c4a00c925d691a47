"""The exported file: which models it can hold, and its inputs and outputs."""

import json
import os
import warnings
from functools import partial
from itertools import zip_longest
from typing import Any
from unicodedata import normalize

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from stratagp._version import __version__
from stratagp.common.atomic_files import atomic_write
from stratagp.common.checks import check_level
from stratagp.common.errors import DataWarning, InputError
from stratagp.common.messages import quoted
from stratagp.core.parameters import find_parts, parts_needing_jax
from stratagp.encoding.category_column import CategoryColumn
from stratagp.encoding.columns import ColumnEncoder
from stratagp.encoding.declared_columns import SizeColumn
from stratagp.encoding.plain_cells import encoded_cells
from stratagp.encoding.targets import Labels
from stratagp.export.control import branch, for_all_rows
from stratagp.export.graph import Graph, described
from stratagp.export.labels import stripped
from stratagp.export.predictions import Predictions
from stratagp.export.symbol import Symbol, integers
from stratagp.fitted import FittedModel
from stratagp.fitted.class_sets import threshold_at
from stratagp.gp.deep.algebra import gathered
from stratagp.layers import LatentLayer
from stratagp.models import DeepGP

_OPERATOR_SETS = {"": 20, "ai.onnx.ml": 3}
# A stored range is rounded. A value may lie beyond it by this share of the column's standard deviation.
_ROUNDING = 1e-4


def _obstacle(fitted: FittedModel) -> object | None:
    """Return the first part of the model that cannot be exported, or None."""
    model = fitted.model
    if not (model.only_numpy or type(model) is DeepGP):
        return model
    return next(iter([*find_parts(LatentLayer, model), *parts_needing_jax(model)]), None)


def _input(graph: Graph, column: ColumnEncoder, outputs: tuple[str, ...]) -> tuple[ValueInfoProto, str]:
    """Declare a graph input for a column, and return it with its cells as a matrix of one column.

    A category's labels are converted to the indices of their levels.
    """
    name = cells = column.name
    if name in outputs or not name:
        name = cells = f"input_{name}"
        message = f"An input cannot be named {quoted(column.name)} in this graph, so it is {quoted(name)} there."
        warnings.warn(message, DataWarning, stacklevel=5)
    if isinstance(column, CategoryColumn):
        # `as_labels` treats these spellings as one level. ONNX has no operator for that, so each is listed.
        rows = {
            spelling: row
            for label, row in column.rows_by_spelling.items()
            for spelling in (label, normalize("NFD", label), label + ".0" * label.removeprefix("-").isdigit())
        }
        table: dict[str, Any] = {"keys_strings": [*rows], "values_int64s": [*rows.values()], "domain": "ai.onnx.ml"}
        [cells] = graph.add("LabelEncoder", stripped(graph, name), default_int64=len(column.points) - 1, **table)
        [cells] = graph.add("Cast", cells, to=TensorProto.DOUBLE)
    dtype = np.dtype(object if column.kind == "category" else np.float64)
    return described(name, dtype, ["rows"]), graph.add("Unsqueeze", cells, integers([1]))[0]


def _training_ranges(fitted: FittedModel) -> dict[str, list[float]]:
    """Return the least and the greatest training value of each number and date, if the model knows them."""
    if fitted.known_rows is None:
        return {}
    ranged = (column for column in fitted.inputs.columns if column.kind in ("number", "date"))
    return {column.name: column.values_of(fitted.known_rows.extent[:, column.features]).tolist() for column in ranged}


class _Outputs:
    """Records the graph's outputs, except a classifier's label, from a matrix with one column for each input."""

    def __init__(self, fitted: FittedModel, graph: Graph, level: float, has_slopes: bool) -> None:
        self.predictions, self.inputs, self.ranges = (
            Predictions(fitted, graph, level),
            fitted.inputs,
            _training_ranges(fitted),
        )
        self.columns = [column for column in fitted.inputs.columns if column.features]
        self.known = known = fitted.known_rows
        self.may_have_gaps = known is not None and (known.most_marks or not all(each.n_empty for each in self.columns))
        self.has_slopes = has_slopes
        self.names = ["probabilities"] if isinstance(fitted.targets, Labels) else ["mean", "std", "lower", "upper"]
        self.names += ["slopes"] * has_slopes + ["new_level"] * bool(fitted.inputs.categories)
        self.names += ["in_range"] * (fitted.known_rows is not None)

    def _rows(self, cells: Any) -> Any:
        """Encode the raw input values as the model's features, with NaN for an empty cell."""
        places, of_levels = {column.name: place for place, column in enumerate(self.columns)}, {}
        for column in self.columns:
            if isinstance(column, CategoryColumn):
                # If training had no empty cells, an empty cell has the index -1, so append a row of NaN for it.
                points = np.vstack([column.points, np.nan * column.points[0]])
                of_levels[column.name] = gathered(points, cells[:, places[column.name]].astype(np.int64))
        return encoded_cells(self.columns, cells, places, of_levels)

    def _finished(self, cells: Any, numbers: list[Any]) -> list[Any]:
        """Return the numeric outputs, followed by the flags `new_level` and `in_range` where the graph has them.

        A graph cannot raise an error, so a row that `predict` would refuse gets NaN.
        """
        is_refused = np.any(np.abs(cells) == np.inf, axis=1)
        for place, column in enumerate(self.columns):
            if isinstance(column, SizeColumn):
                is_refused = is_refused | ~column.allows(cells[:, place])
        results = [np.where(is_refused.reshape(-1, *[1] * (own.ndim - 1)), np.nan, own) for own in numbers]
        if "new_level" in self.names:
            unknown = [len(each.points) - 1 if isinstance(each, CategoryColumn) else np.nan for each in self.columns]
            results.append(np.any(cells == np.array(unknown), axis=1))
        if "in_range" in self.names:
            low, high = np.transpose([self.ranges.get(column.name, [-np.inf, np.inf]) for column in self.columns])
            room = _ROUNDING * np.array([column.scale for column in self.columns])
            is_outside = (cells < low - room) | (cells > high + room)
            # A missing-value code, such as -999, is not out of range. Each pass checks one code of each column.
            for codes in zip_longest(*(getattr(column, "codes", ()) for column in self.columns), fillvalue=np.nan):
                is_outside = is_outside & ~(cells == np.array(codes))
            results.append(~np.any(is_outside, axis=1))
        return results

    def of_row(self, cells: Any) -> list[Any]:
        """Return the outputs for one row."""
        encoded, predict = self._rows(cells), self.predictions
        x = self.known.with_gaps(encoded) if self.known else encoded
        if self.may_have_gaps:
            numbers = branch(
                np.any(np.isnan(x)), partial(predict.of_row_with_gaps, x), partial(predict.of_whole_rows, x)
            )
        else:
            numbers = predict.of_whole_rows(np.nan_to_num(x))
        return self._finished(cells, numbers + ([predict.slopes(np.nan_to_num(encoded))] if self.has_slopes else []))

    def of_block(self, cells: Any) -> list[Any]:
        """Return the outputs for a block of rows, and last a mask of the rows with empty cells, which need `of_row`."""
        x = self._rows(cells)
        results = self._finished(cells, self.predictions.of_whole_rows(np.nan_to_num(x)))
        return [*results, np.any(np.isnan(self.known.with_gaps(x) if self.known else x), axis=1)]


def _label(graph: Graph, labels: Labels, probabilities: Symbol) -> ValueInfoProto:
    """Add the output that names each row's likeliest class."""
    classes = np.array(labels.classes.tolist())
    classes = classes.astype(object) if classes.dtype.kind == "U" else classes
    [best] = graph.add("ArgMax", probabilities.name, axis=1, keepdims=0)
    return described(graph.add("Gather", classes, best, outputs="label")[0], classes.dtype, ["rows"])


def _metadata(fitted: FittedModel, level: float, ranges: dict[str, list[float]]) -> dict[str, str]:
    classifies = isinstance(fitted.targets, Labels)
    facts: dict[str, Any] = {"classes": fitted.labels.classes.tolist()} if classifies else {"level": level}
    if fitted.set_thresholds is not None:
        facts |= {"level": level, "set_threshold": threshold_at(fitted.set_thresholds, level)}
    facts |= {"targets": fitted.targets.names, "ranges": ranges}
    return {key: json.dumps(fact) for key, fact in facts.items()}


def write_onnx(fitted: FittedModel, path: str | os.PathLike[str], level: float, slopes: bool = False) -> None:
    """Write the model as an ONNX file, with an interval at `level`, and with the `slopes` of its mean if asked."""
    check_level("An interval's level", level)
    if (obstacle := _obstacle(fitted)) is not None:
        raise InputError(
            f"This model cannot be exported, since it uses {type(obstacle).__name__}. Only emulators, and deep GPs "
            "for tables with the built-in kernels, no latent inputs, and numbers, counts or the softmax, can be."
        )
    for name in (column.name for column in fitted.inputs.columns if column.kind == "text"):
        raise InputError(
            f"This model cannot be exported, since the column {quoted(name)} holds free text, which a graph cannot "
            "split into words. Use `stratagp serve`, or fit again without that column."
        )
    if not any(column.features for column in fitted.inputs.columns):
        raise InputError("This model uses none of its inputs, so there is nothing to export.")
    if (classifies := isinstance(fitted.targets, Labels)) and slopes:
        raise InputError("Only a regressor's export can give slopes.")
    outputs = _Outputs(fitted, graph := Graph(), level, slopes)
    taken = (*outputs.names, *["label"] * classifies)
    inputs, cells = zip(*(_input(graph, column, taken) for column in outputs.columns), strict=True)
    matrix = Symbol(graph, graph.add("Concat", *cells, axis=1)[0], np.zeros((1, len(cells))))
    with np.errstate(all="ignore"):
        # Slopes are computed row by row, since one row's differences already form a block.
        results = for_all_rows(matrix, outputs.of_row, None if slopes else outputs.of_block)
    ends = [_label(graph, fitted.labels, results[0])] if classifies else []
    for name, result in zip(outputs.names, results, strict=True):
        graph.add("Identity", result.name, outputs=name)
        ends.append(described(name, result.dtype, ["rows", *result.shape[1:]]))
    model = helper.make_model_gen_version(
        graph.finished(inputs, ends),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPERATOR_SETS.items()],
        producer_name="stratagp",
        producer_version=__version__,
    )
    helper.set_model_props(model, _metadata(fitted, level, outputs.ranges))
    with atomic_write(path) as file:
        file.write(model.SerializeToString())
