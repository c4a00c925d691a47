"""Encoding cells that need no parsing or tidying, without Polars, whose every call costs microseconds."""

from collections.abc import Mapping, Sequence
from itertools import compress
from operator import not_
from typing import Any

import narwhals as nw
import numpy as np

from stratagp.common.shapes import Rows
from stratagp.encoding.category_column import CategoryColumn
from stratagp.encoding.number_column import standardise

_NUMBERS: tuple[type[Any], ...] = (float, int, np.int64)


def encoded_cells(columns: Sequence[Any], cells: Rows, places: Mapping[str, int], given: Mapping[str, Rows]) -> Rows:
    """Encode rows as `InputEncoder.transform` does, but by array operations alone, so that an export can record them.

    Args:
        columns: those that the model uses.
        cells: the raw numbers.
        places: each column's place among the cells.
        given: the features of the columns that are encoded already.

    Returns:
        The rows' features, with NaN for a gap.
    """
    # Plain numbers are encoded together, since the time for one row depends on the number of array operations.
    is_plain = [
        each.kind == "number" and each.width == 1 and not each.outliers and each.name not in given for each in columns
    ]
    plain, others = [*compress(columns, is_plain)], [*compress(columns, map(not_, is_plain))]
    centres, scales = np.reshape([(column.centre, column.scale) for column in plain], (-1, 2)).T
    parts = [standardise(cells[:, [places[column.name] for column in plain]], centres, scales)]
    for column in others:
        if column.name in given:
            parts.append(given[column.name])
        else:
            features, is_empty, *_ = column.encode_numbers(cells[:, places[column.name]])
            parts.append(features if column.n_empty else np.where(is_empty[:, None], np.nan, features))
    return np.hstack(parts)[:, np.argsort([feature for column in plain + others for feature in column.features])]


def plain_row(columns: Sequence[Any], X: Any, places: Mapping[str, int]) -> Rows | None:
    """Encode a dict or a frame of one row, if it has only finite numbers and known levels. Otherwise return None."""
    if isinstance(X, dict):
        cells = tuple(X.values())
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        cells = frame.row(0)
    else:
        return None
    numbers, given = np.zeros((1, len(cells))), {}
    for column in columns:
        cell = cells[places[column.name]]
        if isinstance(column, CategoryColumn) and type(cell) is str and cell in column.levels:
            given[column.name] = column.points[None, column.levels.index(cell)]
        elif (
            column.kind == "number" and isinstance(cell, _NUMBERS) and abs(cell) < 1e300 and cell not in column.outliers
        ):
            numbers[0, places[column.name]] = cell
        else:
            return None
    return encoded_cells(columns, numbers, places, given) if columns else None
