"""Rows in their own units and in a few plain types, so that they can be stored and encoded anew later."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from stratagp.common.errors import DataWarning
from stratagp.common.stored_values import Contents
from stratagp.encoding.category_column import CategoryColumn
from stratagp.encoding.cells import as_labels, nameless
from stratagp.encoding.columns import CONSTANT, EMPTY, LeftOut
from stratagp.encoding.date_column import DateColumn
from stratagp.encoding.declared_columns import AngleColumn, SizeColumn
from stratagp.encoding.inputs import InputEncoder
from stratagp.encoding.learning import Column, identifies_rows, learn_column, with_shared_scale
from stratagp.encoding.number_column import NumberColumn
from stratagp.encoding.text_column import TextColumn
from stratagp.encoding.values import clock_of, has_zone, is_categorical, number_values, seconds_of

_Amounts = float | Float[np.ndarray, " columns"]
_TYPES: dict[str, pl.DataType | type[pl.DataType]] = {
    "number": pl.Float64,
    "text": pl.String,
    "category": pl.Categorical,
    "date": pl.Datetime("us"),
    "zoned date": pl.Datetime("us", "UTC"),
    "time": pl.Time,
    "duration": pl.Duration("us"),
}


def _kind(series: pl.Series) -> str:
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return "number"
    if has_zone(series):
        return "zoned date"
    return "category" if is_categorical(series) else clock_of(series) or "text"


def _plain(series: pl.Series, column: Column) -> pl.Series:
    kind = _kind(series) if column.kind == "left out" else column.clock or column.kind
    if isinstance(column, DateColumn):
        series, kind = column.typed(series), "zoned date" if column.zoned else kind
    if kind in ("text", "category"):
        return as_labels(series).cast(_TYPES[kind])
    if kind == "number" or isinstance(column, AngleColumn | SizeColumn):
        return pl.Series(number_values(series, column.name), nan_to_null=True)
    return _from_seconds(seconds_of(series), kind)


def _from_seconds(seconds: Float[np.ndarray, " rows"], kind: str) -> pl.Series:
    ticks = seconds * (1e9 if kind == "time" else 1e6)
    return pl.Series(ticks.round(), nan_to_null=True).cast(pl.Int64).cast(_TYPES[kind])


def record(encoder: InputEncoder, X: Any, counts: Bool[np.ndarray, " rows"] | None = None) -> pl.DataFrame:
    """Return X with the encoder's columns in its order, in the types that a rows file holds.

    Columns that were left out are recorded too, since later rows may make them useful. IDs and unused text are emptied,
    and so are the rows outside the mask `counts`.
    """
    needed = [column.name for column in encoder.columns if column.reason in ("", CONSTANT, EMPTY)]
    inputs, places = encoder.locate(X, needed)
    blank = pl.repeat(None, inputs.shape[0], dtype=pl.Float64, eager=True)

    def recorded(column: Column) -> pl.Series:
        if identifies_rows(column) or column.name not in places:
            return blank
        series = inputs.column(places[column.name])
        if counts is not None and not counts.all():
            series = series.gather(pl.Series(np.arange(len(counts))).set(pl.Series(~counts), None))
        return _plain(series, column)

    return pl.DataFrame({column.name: recorded(column) for column in encoder.columns})


def _constant(column: LeftOut, count: int, like: pl.Series) -> pl.Series:
    """Rebuild the cells of a left-out column. If an old file did not store a constant's value, `like` gives it."""
    if column.reason != CONSTANT:
        return pl.repeat(None, count, dtype=pl.Float64, eager=True)
    if column.value is None:
        return like.new_from_index(0, count)
    if isinstance(column.value, str):
        return pl.repeat(column.value, count, dtype=pl.Categorical if is_categorical(like) else pl.String, eager=True)
    values = np.full(count, column.value)
    return _from_seconds(values, _kind(like)) if clock_of(like) else pl.Series(values)


def _decoded(column: Column, features: Float[np.ndarray, "rows width"], like: pl.Series) -> pl.Series:
    if isinstance(column, CategoryColumn):
        points, labels = column.points[:-1], pl.Series([*column.levels, None], dtype=pl.String)
        distinct, places = np.unique(features, axis=0, return_inverse=True)
        nearest = [np.sum((points - point) ** 2, axis=1).argmin() for point in distinct]
        return labels[np.array(nearest)[places]].cast(pl.Categorical)
    if isinstance(column, TextColumn):
        return column.texts_of(features)
    if isinstance(column, LeftOut):
        return _constant(column, len(features), like)
    values = np.where(bool(column.n_empty) & (features[:, -1] > 0.5), np.nan, column.values_of(features))
    if isinstance(column, DateColumn):
        return _from_seconds(values, "zoned date" if column.zoned else column.clock)
    return pl.Series(values, nan_to_null=True)


def decoded(
    encoder: InputEncoder, x: Float[np.ndarray, "rows width"], like: pl.DataFrame
) -> tuple[pl.DataFrame, Float[np.ndarray, "rows width"]]:
    """Decode x into rows in the user's units, and return those with their exact encoding, which is close to x.

    `like` shows the types of the constant columns.
    """
    columns = {each.name: _decoded(each, x[:, list(each.features)], like[each.name]) for each in encoder.columns}
    with warnings.catch_warnings(category=DataWarning, action="ignore"):
        return (frame := pl.DataFrame(columns)), encoder.transform(frame)


def joined(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    def join(a: pl.Series, b: pl.Series) -> pl.Series:
        kinds = {part.dtype for part in (a, b) if part.count()} or {a.dtype}
        kind = kinds.pop() if len(kinds) == 1 else pl.String
        return pl.concat(
            [nameless(part if part.count() else pl.Series([None] * len(part))).cast(kind) for part in (a, b)]
        )

    return pl.DataFrame({a.name: join(a, b) for a, b in zip(first, second, strict=True)})


def relearnt(encoder: InputEncoder, recorded: pl.DataFrame) -> InputEncoder:
    def relearn(series: pl.Series, old: Column) -> Column:
        if isinstance(old, AngleColumn | SizeColumn):
            return AngleColumn.fit(series, old.name, old.period) if isinstance(old, AngleColumn) else old
        if isinstance(old, NumberColumn) and old.codes and encoder.n_rows:
            # The old codes for an empty cell are kept, since the rows at hand may be too few to detect them again.
            return NumberColumn.fit(number_values(series, old.name), old.name, old.codes, as_empty=True)
        if isinstance(old, TextColumn):
            return TextColumn.fit(nameless(series), old.name)
        new = old if identifies_rows(old) else learn_column(nameless(series), old.name, named=False)
        # `zoned` is carried over, since a model of format 1 leaves it unknown, and recorded rows cannot show that.
        return replace(new, zoned=old.zoned) if isinstance(new, DateColumn) and isinstance(old, DateColumn) else new

    columns = with_shared_scale([*map(relearn, recorded, encoder.columns)], lambda place: nameless(recorded[:, place]))
    return replace(encoder, columns=InputEncoder.numbered(columns), n_rows=len(recorded))


def has_moved(old_centre: _Amounts, old_scale: _Amounts, centre: _Amounts, scale: _Amounts, factor: float) -> bool:
    """Return whether the scale has changed by over `factor`, or the centre by over 2 × (factor - 1) old scales."""
    shift, growth = np.subtract(centre, old_centre) / old_scale, np.divide(scale, old_scale)
    return bool(np.any((np.abs(shift) > 2 * (factor - 1)) | (np.maximum(growth, 1 / growth) > factor)))


def still_suits(old: InputEncoder, new: InputEncoder, factor: float) -> bool:
    return all(
        b.kind == "left out"
        or (
            a.kind == b.kind
            and set(b.cycles) <= set(a.cycles)
            and set(b.levels) <= set(a.levels)
            and a.outliers == b.outliers
            and (a.n_empty or not b.n_empty)
            and not has_moved(a.centre, a.scale, b.centre, b.scale, factor)
        )
        for a, b in zip(old.columns, new.columns, strict=True)
    )


def to_stored(recorded: pl.DataFrame) -> Contents:
    """Convert recorded rows for a file: the numeric columns into one array, and the others into lists."""
    kinds = [_kind(series) for series in recorded]
    numbers = [series.to_numpy() for series, kind in zip(recorded, kinds, strict=True) if kind == "number"]
    others = [
        (series if kind in ("text", "category") else series.to_physical()).to_list()
        for series, kind in zip(recorded, kinds, strict=True)
        if kind != "number"
    ]
    return {"kinds": kinds, "numbers": np.array(numbers, np.float64), "others": others}


def from_stored(stored: Contents, names: tuple[str, ...]) -> pl.DataFrame:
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
