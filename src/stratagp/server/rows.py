"""Encoding a request's JSON rows for the model, with errors that say which cell is bad."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from pydantic import TypeAdapter, ValidationError

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import match_names
from stratagp.common.shapes import Rows
from stratagp.encoding import ColumnEncoder
from stratagp.encoding.frames import view_inputs
from stratagp.encoding.values import measured_values, refuse_cell
from stratagp.fitted import FittedModel
from stratagp.predictions.columns import Columns
from stratagp.server.data_warnings import data_warnings

Row = dict[str, Any]
_MOST_BITS = 1000  # A larger integer might not fit in a float.
_DURATION = TypeAdapter(timedelta)


class BadCell(InputError):
    """A cell cannot be used. `row` counts from 1, as the message does."""

    def __init__(self, message: str, row: int, column: str) -> None:
        super().__init__(message)
        self.row, self.column = row, column


class EncodedRows(NamedTuple):
    x: Rows
    known: Columns  # The known targets, on which an autoregressive model conditions.
    warnings: list[str]


def _cells_by_column(rows: Sequence[Row], names: Sequence[str], required: bool) -> dict[str, list[Any]]:
    """Gather each column's cells. Names match as they do in a file, whatever their case."""
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for number, row in enumerate(rows, 1):
        keys = match_names(names, list(row))
        for name in names:
            if required and name not in keys:
                message = f"Row {number} (counting from 1) lacks {quoted(name)}. Give null if it is unknown."
                raise BadCell(message, number, name)
            columns[name].append(row[keys[name]] if name in keys else None)
    return columns


def _readable(name: str, cells: list[Any], are_durations: bool = False) -> list[Any]:
    """Prepare JSON cells for the encoder: parse durations, which JSON has only as text, and refuse huge integers."""
    cells = list(cells)
    for row, cell in enumerate(cells):
        if are_durations and cell is not None:
            try:
                cells[row] = _DURATION.validate_strings(str(cell), strict=True)
            except ValidationError:
                refuse_cell(row, name, cell, "which is not a duration such as 01:30:00 or PT90M.")
        elif isinstance(cell, int) and cell.bit_length() > _MOST_BITS:
            refuse_cell(row, name, cell, "which is too large a number.")
    return cells


def _series(name: str, cells: list[Any], are_durations: bool = False) -> pl.Series:
    return view_inputs({name: _readable(name, cells, are_durations)}).column(0)


def _check_input(column: ColumnEncoder, cells: list[Any]) -> None:
    column.encode(_series(column.name, cells, column.clock == "duration"))


def _check_target(name: str, cells: list[Any]) -> None:
    measured_values(_series(name, cells), name)


def _refuse_first_bad_cell(name: str, cells: list[Any], check: Callable[[list[Any]], None]) -> None:
    """If the column fails its check, find the first bad cell by bisection, and raise `BadCell` for it."""

    def problem(count: int) -> str:
        try:
            check(cells[:count])
        except InputError as error:
            return str(error)
        return ""

    if problem(len(cells)):
        row = bisect_left(range(len(cells) + 1), True, lo=1, key=lambda count: bool(problem(count)))
        raise BadCell(problem(row), row, name)


def encode_rows(fitted: FittedModel, rows: Sequence[Row]) -> EncodedRows:
    """Encode the rows as the estimator's `predict` would, and collect its warnings."""
    used = [column for column in fitted.inputs.columns if column.features]
    inputs = _cells_by_column(rows, [column.name for column in used], required=True)
    targets = _cells_by_column(rows, fitted.targets.names if fitted.is_autoregressive else (), required=False)
    for name, cells in targets.items():
        _refuse_first_bad_cell(name, cells, partial(_check_target, name))
    try:
        # A model that was fitted on an array finds columns by position, so the unused ones must be present too.
        columns = {
            column.name: _readable(column.name, inputs.get(column.name, [None] * len(rows)), column.clock == "duration")
            for column in fitted.inputs.columns
        }
        with data_warnings() as warnings:
            x = fitted.encode(columns)
    except InputError:
        for column in used:
            _refuse_first_bad_cell(column.name, inputs[column.name], partial(_check_input, column))
        raise
    return EncodedRows(x, {name: _series(name, cells) for name, cells in targets.items()}, warnings)
