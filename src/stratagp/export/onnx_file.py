"""The exported file: which models it can hold, and its inputs and outputs."""

import json
import os
import warnings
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
from stratagp.encoding.targets import Labels
from stratagp.export.control import for_each_row
from stratagp.export.graph import Graph, described
from stratagp.export.labels import stripped
from stratagp.export.predictions import RowPredictions
from stratagp.export.symbol import Symbol, integers
from stratagp.fitted import FittedModel
from stratagp.fitted.class_sets import threshold_at
from stratagp.layers import LatentLayer
from stratagp.models import DeepGP

_OPERATOR_SETS = {"": 20, "ai.onnx.ml": 3}
_NUMBER_OUTPUTS, _CLASS_OUTPUTS = ("mean", "std", "lower", "upper"), ("label", "probabilities")
_NEW_LEVEL = "new_level"


def _obstacle(fitted: FittedModel) -> object | None:
    """The first part of the model that cannot be exported."""
    model = fitted.model
    if not (model.only_numpy or type(model) is DeepGP):
        return model
    return next(iter([*find_parts(LatentLayer, model), *parts_needing_jax(model)]), None)


def _input(graph: Graph, column: ColumnEncoder, outputs: tuple[str, ...]) -> tuple[ValueInfoProto, str]:
    """A column's description, and its cells as a matrix of one column. A category's are the numbers of its levels."""
    name = cells = column.name
    if name in outputs or not name:
        name = cells = f"input_{name}"
        message = f"An input cannot be named {quoted(column.name)} in this graph, so it is {quoted(name)} there."
        warnings.warn(message, DataWarning, stacklevel=5)
    if isinstance(column, CategoryColumn):
        # `as_labels` makes one level of these spellings, which a graph has no operator for.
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


def _encoded(column: Any, cell: Any) -> Any:
    """As `InputEncoder.transform` gives it, with NaN for a gap."""
    if isinstance(column, CategoryColumn):
        features = np.take_along_axis(column.points, cell.astype(np.int64)[:, None], axis=0)
        is_empty = cell == column.rows_by_spelling[""]
    else:
        features, is_empty, *_ = column.encode_numbers(cell)
    return features if column.n_empty else np.where(is_empty[:, None], np.nan, features)


def _named_outputs(graph: Graph, fitted: FittedModel, results: list[Symbol]) -> list[ValueInfoProto]:
    classifies, outputs = isinstance(fitted.targets, Labels), []
    if classifies:
        classes = np.array(fitted.labels.classes.tolist())
        classes = classes.astype(object) if classes.dtype.kind == "U" else classes
        [best] = graph.add("ArgMax", results[0].name, axis=1, keepdims=0)
        outputs.append(described(graph.add("Gather", classes, best, outputs="label")[0], classes.dtype, ["rows"]))
    for name, result in zip(
        (*(_CLASS_OUTPUTS[1:] if classifies else _NUMBER_OUTPUTS), _NEW_LEVEL), results, strict=False
    ):
        graph.add("Identity", result.name, outputs=name)
        outputs.append(described(name, result.dtype, ["rows", *result.shape]))
    return outputs


def write_onnx(fitted: FittedModel, path: str | os.PathLike[str], level: float) -> None:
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
    if not (columns := [column for column in fitted.inputs.columns if column.features]):
        raise InputError("This model uses none of its inputs, so there is nothing to export.")
    graph, classifies = Graph(), isinstance(fitted.targets, Labels)
    taken = (*(_CLASS_OUTPUTS if classifies else _NUMBER_OUTPUTS), _NEW_LEVEL)
    inputs, cells = zip(*(_input(graph, column, taken) for column in columns), strict=True)
    with np.errstate(all="ignore"):
        predict = RowPredictions(fitted, graph, level)
        unknown = np.array([len(each.points) - 1 if isinstance(each, CategoryColumn) else np.nan for each in columns])

        def of_row(row: Any) -> list[Any]:
            x = np.hstack([_encoded(column, row[[place]]) for place, column in enumerate(columns)])
            results = predict(x, may_have_gaps=not all(column.n_empty for column in columns))
            # A graph cannot raise an error, so a row that Python refuses gets NaN.
            is_refused = np.any(np.abs(row) == np.inf)
            for place, column in enumerate(columns):
                if isinstance(column, SizeColumn):
                    is_refused = is_refused | np.any(~column.allows(row[[place]]))
            results = [np.where(is_refused, np.nan, result) for result in results]
            return results + [np.any(row == unknown)] * bool(fitted.inputs.categories)

        results = for_each_row(graph, of_row, graph.add("Concat", *cells, axis=1)[0], np.zeros(len(columns)))
    model = helper.make_model_gen_version(
        graph.finished(inputs, _named_outputs(graph, fitted, results)),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPERATOR_SETS.items()],
        producer_name="stratagp",
        producer_version=__version__,
    )
    facts: dict[str, Any] = {"classes": fitted.labels.classes.tolist()} if classifies else {"level": level}
    if fitted.set_thresholds is not None:
        facts |= {"level": level, "set_threshold": threshold_at(fitted.set_thresholds, level)}
    helper.set_model_props(
        model, {key: json.dumps(fact) for key, fact in (facts | {"targets": fitted.targets.names}).items()}
    )
    with atomic_write(path) as file:
        file.write(model.SerializeToString())
