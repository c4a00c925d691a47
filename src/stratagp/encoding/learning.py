"""Deciding from the training rows how each column is to be encoded."""

import math
import re
from dataclasses import replace

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.names import fold, name_words
from stratagp.encoding.cells import as_labels, blank_out, mostly, plain_numbers
from stratagp.encoding.columns import CYCLE_SECONDS, MAX_ONE_HOT, ColumnInfo
from stratagp.encoding.frames import Inputs
from stratagp.encoding.iso_dates import ISO_DATE, ISO_TIME
from stratagp.encoding.values import clock_of, is_categorical, number_values, second_values

CONSTANT = "the same in every row"
EMPTY = "empty"
ROW_ID = "a row ID"
FREE_TEXT = "free text"
MAX_LEVELS = 100_000
_MOST_SCALED_IMAGES = 5000

_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|(row|obs|record)?(id|names?)|idx|row|unnamed \d+|"
    r"(row|sample|case|record|serial|observation|line) (number|num|no|nr|index)"
)
# These also name measurements, such as a price index or nitric oxide.
_COUNTER_NAMES = ("", "#", "index", "obs", "no", "no.", "nr", "nr.")
_NOTE_NAME = re.compile(r"(.* )?(comment|note|remark|description)s?")


def learn_column(series: pl.Series, name: str, named: bool) -> ColumnInfo:
    """The rule for one column, without its place in the encoded matrix."""
    if is_categorical(series):
        return _learn_category(as_labels(series), name)
    if clock := clock_of(series):
        return _learn_date(series, name, clock)
    if series.dtype == pl.String:
        text = blank_out(series)
        for clock, pattern in (("date", ISO_DATE), ("time", ISO_TIME)):
            if mostly(text, text.str.contains(pattern)):
                return _learn_date(series, name, clock)
        if not mostly(text, plain_numbers(text).is_not_null()):
            labels = as_labels(series)
            reason = _why_not_categories(labels.drop_nulls(), name)
            return ColumnInfo(name, "left out", reason=reason) if reason else _learn_category(labels, name)
    values = number_values(series, name)
    if named and _numbers_the_rows(values, name):
        return ColumnInfo(name, "left out", reason=ROW_ID)
    return learn_number(values, name)


def learn_number(values: Float[np.ndarray, " rows"], name: str) -> ColumnInfo:
    filled = values[~np.isnan(values)]
    n_empty = len(values) - len(filled)
    if not len(filled):
        return ColumnInfo(name, "left out", reason=EMPTY)
    # Scaling by a power of two is exact, and keeps the squares of 1e300 and 1e-300 in range.
    exponent = np.frexp(np.abs(filled).max())[1]
    unit = np.ldexp(filled, -exponent)
    centre, scale = float(np.ldexp(unit.mean(), exponent)), float(np.ldexp(unit.std(), exponent))
    # Values that differ only by rounding, like 0.3 and 0.1 + 0.2, must not be blown up to unit variance.
    if np.ptp(unit) <= 2 * np.finfo(np.float64).eps or scale < np.finfo(np.float64).tiny:
        if not n_empty:
            return ColumnInfo(name, "left out", reason=CONSTANT)
        centre = float(filled[0])
        scale = abs(centre) or 1.0
    return ColumnInfo(name, "number", centre=centre, scale=scale, n_empty=n_empty)


def learn_pixels(inputs: Inputs, image_shape: tuple[int, ...]) -> list[ColumnInfo]:
    """One scale for each channel, so that a patch means the same wherever it is. No pixel is left out."""
    if (count := math.prod(image_shape)) != inputs.shape[1]:
        raise InputError(f"Images of shape {image_shape} have {count:,} values, but X has {inputs.shape[1]:,} columns.")
    step, channels = -(-inputs.shape[0] // _MOST_SCALED_IMAGES), math.prod(image_shape[2:])
    pixels = np.array(
        [number_values(inputs.column(index), name)[::step].copy() for index, name in enumerate(inputs.names)]
    )
    rules = [learn_number(pixels[channel::channels].ravel(), "") for channel in range(channels)]
    plain = ColumnInfo("", "number")
    return [
        replace(plain, name=name, centre=rules[index % channels].centre, scale=rules[index % channels].scale)
        for index, name in enumerate(inputs.names)
    ]


def _learn_date(series: pl.Series, name: str, clock: str) -> ColumnInfo:
    seconds = second_values(series, name, clock)
    trend = learn_number(seconds, name)
    if trend.kind == "left out":
        return trend
    cycles = _supported_cycles(np.unique(seconds[~np.isnan(seconds)]), clock)
    return ColumnInfo(
        name,
        "date",
        centre=trend.centre,
        scale=trend.scale,
        n_empty=trend.n_empty,
        clock=clock,
        cycles=cycles,
    )


def _supported_cycles(moments: Float[np.ndarray, " distinct"], clock: str) -> tuple[str, ...]:
    """The cycles that come round again within the data, and that it samples at several phases."""
    if clock == "duration" or len(moments) < 3:
        return ()
    span = moments[-1] - moments[0]
    if clock == "time":
        return ("day",) if span > CYCLE_SECONDS["day"] * 0.75 else ()

    def supported(cycle: str, parts: int) -> bool:
        period = CYCLE_SECONDS[cycle]
        return span >= 1.5 * period and len(np.unique(moments % period // (period / parts))) >= 3

    # Monthly figures fall on every weekday, but say nothing about the week.
    days_apart = np.diff(moments).min() < CYCLE_SECONDS["week"]
    return tuple(
        cycle
        for cycle, parts in (("day", 24), ("week", 7), ("year", 12))
        if supported(cycle, parts) and (cycle != "week" or days_apart)
    )


def _learn_category(labels: pl.Series, name: str) -> ColumnInfo:
    tally = labels.drop_nulls().alias("level").value_counts(name="count")
    tally = tally.sort(["count", "level"], descending=[True, False]).head(MAX_LEVELS)
    if tally.height + bool(labels.null_count()) < 2:
        return ColumnInfo(name, "left out", reason=CONSTANT if tally.height else EMPTY)
    levels, counts = tuple(tally["level"]), tuple(tally["count"])
    return ColumnInfo(name, "category", levels=levels, counts=counts, n_empty=labels.null_count())


def _why_not_categories(labels: pl.Series, name: str) -> str:
    if labels.is_empty():
        return EMPTY
    distinct = labels.n_unique()
    words = 1 + float(labels.str.count_matches(" +").to_numpy().mean())
    if words >= 3 and _NOTE_NAME.fullmatch(name_words(name)):
        return FREE_TEXT
    never_repeats = distinct == len(labels) >= (3 if _ID_NAME.fullmatch(name_words(name)) else 10)
    if never_repeats or distinct > max(MAX_ONE_HOT, len(labels) / 2):
        return FREE_TEXT if words >= 4 else f"{ROW_ID}, or text that seldom repeats"
    return ""


def _numbers_the_rows(values: Float[np.ndarray, " rows"], name: str) -> bool:
    is_counter = fold(name) in _COUNTER_NAMES
    if not (is_counter or _ID_NAME.fullmatch(name_words(name))):
        return False
    if len(values) < 3 or np.any(values != np.round(values)) or len(np.unique(values)) < len(values):
        return False
    # A counter stays dense after some of its rows are held out.
    return not is_counter or bool(np.ptp(values) < 2 * len(values))
