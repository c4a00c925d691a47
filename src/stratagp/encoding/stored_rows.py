"""Rows in their own units and in a few plain types, so that they can be stored and encoded anew later."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stratagp.encoding.cells import as_labels
from stratagp.encoding.columns import ColumnInfo
from stratagp.encoding.inputs import InputEncoder
from stratagp.encoding.learning import CONSTANT, EMPTY, learn_column
from stratagp.encoding.values import clock_of, is_categorical, number_values, second_values

_TYPES: dict[str, Any] = {
    "number": pl.Float64,
    "text": pl.String,
    "category": pl.Categorical,
    "date": pl.Datetime("us"),
    "time": pl.Time,
    "duration": pl.Duration("us"),
}


def _may_matter(column: ColumnInfo) -> bool:
    """A column that was constant or empty may vary in later rows. IDs and free text are never recorded."""
    return column.reason in ("", CONSTANT, EMPTY)


def _kind(series: pl.Series) -> str:
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return "number"
    return "category" if is_categorical(series) else clock_of(series) or "text"


def _plain(series: pl.Series, column: ColumnInfo) -> pl.Series:
    kind = _kind(series) if column.kind == "left out" else column.clock or column.kind
    if kind in ("text", "category"):
        return as_labels(series).cast(_TYPES[kind])
    if kind == "number":
        return pl.Series(number_values(series, column.name), nan_to_null=True)
    ticks = second_values(series, column.name, kind) * (1e9 if kind == "time" else 1e6)
    return pl.Series(ticks.round(), nan_to_null=True).cast(pl.Int64).cast(_TYPES[kind])


def record(encoder: InputEncoder, X: Any, rows: np.ndarray | slice = slice(None)) -> pl.DataFrame:
    """Some rows of X, with the encoder's columns in its order. Those that cannot matter are empty."""
    inputs, places = encoder.locate(X, [column.name for column in encoder.columns if _may_matter(column)])
    blank = pl.Series([None] * inputs.shape[0], dtype=pl.Float64)[rows]
    return pl.DataFrame(
        {
            column.name: _plain(inputs.column(places[column.name])[rows], column) if _may_matter(column) else blank
            for column in encoder.columns
        }
    )


def joined(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    def join(a: pl.Series, b: pl.Series) -> pl.Series:
        kinds = {own.dtype for own in (a, b) if own.null_count() < len(own)} or {a.dtype}
        kind = kinds.pop() if len(kinds) == 1 else pl.String
        return pl.concat(
            [
                own.cast(kind) if own.null_count() < len(own) else pl.Series([None] * len(own), dtype=kind)
                for own in (a, b)
            ]
        )

    return pl.DataFrame({a.name: join(a, b) for a, b in zip(first, second, strict=True)})


def relearnt(encoder: InputEncoder, recorded: pl.DataFrame) -> InputEncoder:
    columns = [
        learn_column(series.alias("values"), column.name, named=False) if _may_matter(column) else column
        for series, column in zip(recorded, encoder.columns, strict=True)
    ]
    return replace(encoder, columns=InputEncoder.numbered(columns))


def has_moved(old_centre: Any, old_scale: Any, centre: Any, scale: Any, factor: float) -> bool:
    """Whether the spread has changed by more than `factor`, or the centre has moved as a drift of that size would."""
    shift, growth = np.subtract(centre, old_centre) / old_scale, np.divide(scale, old_scale)
    return bool(np.any((np.abs(shift) > 2 * (factor - 1)) | (np.maximum(growth, 1 / growth) > factor)))


def still_suits(old: InputEncoder, new: InputEncoder, factor: float) -> bool:
    return all(
        b.kind == "left out"
        or (
            a.kind == b.kind
            and set(b.cycles) <= set(a.cycles)
            and set(b.levels) <= set(a.levels)
            and (a.n_empty or not b.n_empty)
            and not has_moved(a.centre, a.scale, b.centre, b.scale, factor)
        )
        for a, b in zip(old.columns, new.columns, strict=True)
    )


def to_stored(recorded: pl.DataFrame) -> dict[str, Any]:
    """Numbers go into one array, and the rest into lists."""
    kinds = [_kind(series) for series in recorded]
    numbers = [series.to_numpy() for series, kind in zip(recorded, kinds, strict=True) if kind == "number"]
    others = [
        (series if kind in ("text", "category") else series.to_physical()).to_list()
        for series, kind in zip(recorded, kinds, strict=True)
        if kind != "number"
    ]
    return {"kinds": kinds, "numbers": np.array(numbers, np.float64), "others": others}


def from_stored(stored: dict[str, Any], names: tuple[str, ...]) -> pl.DataFrame:
    numbers, others = list(stored["numbers"])[::-1], stored["others"][::-1]
    try:
        return pl.DataFrame(
            {
                name: pl.Series((numbers if kind == "number" else others).pop(), nan_to_null=True).cast(_TYPES[kind])
                for name, kind in zip(names, stored["kinds"], strict=True)
            }
        )
    except pl.exceptions.PolarsError as error:
        raise ValueError(str(error)) from None
