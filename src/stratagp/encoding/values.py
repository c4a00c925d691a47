"""Converts a typed or text column to an array of numbers, or raises an error that names the bad cell."""

from typing import Literal, NoReturn

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.errors import BadCells
from stratagp.common.messages import quoted
from stratagp.common.row_numbers import named_row
from stratagp.encoding.cells import FAILED, blank_out, first_unread, plain_numbers, split_limits, truth_values
from stratagp.encoding.iso_dates import ZONE, iso_datetimes

Clock = Literal["date", "time", "duration"]
ZONE_UNCLEAR = "which has no time zone, though other cells of the column have one. Give all of them one, or none."


def refuse_cell(row: int, name: str, value: object, problem: str) -> NoReturn:
    raise BadCells(f"{named_row(row)} of column {quoted(name)} holds {quoted(value)}, {problem}", name, [row], problem)


def refuse_infinity(row: int, name: str, value: float) -> NoReturn:
    refuse_cell(row, name, value, "and infinity cannot be used. Replace it with a number or with NaN.")


def is_categorical(series: pl.Series) -> bool:
    return series.dtype in (pl.Categorical, pl.Enum)


def clock_of(series: pl.Series) -> Clock | None:
    if series.dtype in (pl.Date, pl.Datetime):
        return "date"
    return "time" if series.dtype == pl.Time else "duration" if series.dtype == pl.Duration else None


def number_values(series: pl.Series, name: str) -> Float[np.ndarray, " rows"]:
    """Return the column in float64, with NaN for an empty cell."""
    if series.dtype.is_temporal() and len(filled := series.is_not_null().arg_true()):
        refuse_cell(filled[0], name, series[filled[0]], "but the column held numbers in training.")
    if series.dtype == pl.String or is_categorical(series):
        text = blank_out(series.cast(pl.String))
        series = plain_numbers(text).fill_null(truth_values(text).cast(pl.Float64))
        if (row := first_unread(text, series)) is not None:
            advice = "Correct or empty the cell. If the column holds categories, give it a categorical dtype."
            refuse_cell(row, name, text[row], f"but the column holds numbers. {advice}")
    values = series.cast(pl.Float64).to_numpy()
    if len(infinite := np.flatnonzero(np.isinf(values))):
        refuse_infinity(int(infinite[0]), name, values[infinite[0]])
    return values


def measured_values(series: pl.Series, name: str) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Return a target's values or limits, and their censoring as in `split_limits`. A failed run's value is NaN."""
    if series.dtype != pl.String and not is_categorical(series):
        return number_values(series, name), np.zeros(len(series))
    text, censoring = split_limits(blank_out(series.cast(pl.String), [FAILED]))
    return number_values(text, name), censoring.cast(pl.Float64).to_numpy()


def has_zone(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone is not None


def as_clock(series: pl.Series, name: str, clock: Clock) -> pl.Series:
    """Convert the column to dates, times of day or durations, as `clock` says. Text must be in ISO format."""
    if (series.dtype == pl.String or is_categorical(series)) and clock != "duration":
        text = blank_out(series.cast(pl.String))
        series = iso_datetimes(text) if clock == "date" else text.str.to_time("%H:%M:%S%.f", strict=False)
        if (row := first_unread(text, series)) is not None:
            example = "2024-01-31" if clock == "date" else "13:45:00"
            refuse_cell(row, name, text[row], f"which is not a {clock} such as {example}.")
        if (zoned := text.str.contains(ZONE)).any():
            for row in (~zoned).arg_true():
                refuse_cell(row, name, text[row], ZONE_UNCLEAR)
            series = series.dt.replace_time_zone("UTC")
    if clock_of(series) != clock:
        for row in (series.fill_nan(None) if series.dtype.is_float() else series).is_not_null().arg_true():
            refuse_cell(row, name, series[row], f"but the column held {clock}s in training.")
        return pl.repeat(None, len(series), dtype=pl.Duration("us"), eager=True)
    return series


def seconds_of(series: pl.Series) -> Float[np.ndarray, " rows"]:
    """Return the seconds since 1970 (in UTC if there is a time zone), since midnight, or of a duration."""
    if series.dtype == pl.Time:
        return series.to_physical().to_numpy() / 1e9
    micros = series.dt.total_microseconds() if series.dtype == pl.Duration else series.dt.epoch("us")
    return micros.to_numpy() / 1e6
