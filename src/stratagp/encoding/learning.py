"""Deciding from the training rows how each column is to be encoded."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.names import fold, name_words
from stratagp.encoding.category_column import MAX_ONE_HOT, CategoryColumn
from stratagp.encoding.cells import as_labels, blank_out, mostly, plain_numbers
from stratagp.encoding.columns import CONSTANT, EMPTY, LeftOut
from stratagp.encoding.date_column import DateColumn
from stratagp.encoding.declared_columns import AngleColumn, SizeColumn
from stratagp.encoding.frames import Inputs
from stratagp.encoding.iso_dates import ISO_DATE, ISO_TIME
from stratagp.encoding.number_column import NumberColumn, outlying_values
from stratagp.encoding.text_column import NO_SHARED_WORDS, TextColumn, usual_length
from stratagp.encoding.values import clock_of, is_categorical, number_values, seconds_of

Column = NumberColumn | CategoryColumn | TextColumn | DateColumn | AngleColumn | SizeColumn | LeftOut
# The version of the rules for encoding columns. A resumed run must encode its rows by its checkpoint's version. From
# version 4, rows without a target or a weight do not affect how columns are encoded.
ROW_FORMAT = 4
ROW_ID = "a row ID"
FREE_TEXT = "free text"
SELDOM_REPEATS = f"{ROW_ID}, or text that seldom repeats"
_FEWEST_ALIKE, _FEWEST_TEXTS = 100, 50
_MOST_SCALED_IMAGES = 5000

_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|(row|obs|record)?(id|names?)|idx|row|unnamed \d+|"
    r"(row|sample|case|record|serial|observation|line) (number|num|no|nr|index)"
)
# These can also name measurements, such as a price index or nitric oxide, so the values must look like a counter too.
_COUNTER_NAMES = ("", "#", "index", "obs", "no", "no.", "nr", "nr.")
_NOTE_NAME = re.compile(r"(.* )?(comment|note|remark|description)s?")


def learn_column(
    series: pl.Series, name: str, named: bool, row_format: int = ROW_FORMAT, finds_text: bool = True
) -> Column:
    """Return the encoder for one column, without its place in the encoded matrix.

    An older `row_format` selects older rules, for resuming a checkpoint. Format 1 finds no outlying values, and gives
    all rare levels one vector. Format 2 treats outlying values as empty. Before format 4, or without `finds_text`, free
    text is a category or is left out.
    """
    column = _learn_column(series, name, named, row_format, finds_text and row_format >= 4)
    if not (isinstance(column, LeftOut) and column.reason == CONSTANT):
        return column
    # An update needs the value, in case the column varies in later rows.
    filled = series.drop_nulls()
    if clock_of(series):
        return replace(column, value=float(seconds_of(filled)[0]))
    if series.dtype == pl.String or is_categorical(series):
        return replace(column, value=as_labels(filled).drop_nulls()[0])
    return replace(column, value=float(np.nanmax(number_values(filled, name))))


def _learn_column(series: pl.Series, name: str, named: bool, row_format: int, finds_text: bool) -> Column:
    def category(labels: pl.Series) -> Column:
        column = CategoryColumn.fit(labels, name)
        if isinstance(column, LeftOut):
            return column
        has_many_levels = len(column.levels) + bool(column.n_empty) > MAX_ONE_HOT
        fewest_rows = 3 if row_format == 1 else 1
        return replace(column, fewest_coded_rows=fewest_rows, is_numbered=has_many_levels and row_format >= 4)

    if is_categorical(series):
        return category(as_labels(series))
    if clock := clock_of(series):
        return DateColumn.fit(series, name, clock)
    if series.dtype == pl.String:
        text = blank_out(series)
        if mostly(text, text.str.contains(ISO_DATE)):
            return DateColumn.fit(series, name, "date")
        if mostly(text, text.str.contains(ISO_TIME)):
            return DateColumn.fit(series, name, "time")
        if not mostly(text, plain_numbers(text).is_not_null()):
            labels = as_labels(series)
            if finds_text and _is_free_text(labels.drop_nulls(), name):
                return TextColumn.fit(labels, name)
            reason = _why_not_categories(labels.drop_nulls(), name)
            return LeftOut(name, reason) if reason else category(labels)
    values = number_values(series, name)
    if named and _numbers_the_rows(values, name):
        return LeftOut(name, ROW_ID)
    return NumberColumn.fit(values, name, () if row_format == 1 else outlying_values(values), as_empty=row_format < 3)


def with_shared_scale(columns: list[Column], cells: Callable[[int], pl.Series]) -> list[Column]:
    """Give one common scale to the numeric columns within a shared range, if there are very many, as pixels are.

    Standardising each on its own would magnify those that are nearly constant.
    """
    numbers = {place: column for place, column in enumerate(columns) if isinstance(column, NumberColumn)}
    if len(numbers) < _FEWEST_ALIKE:
        return columns
    values = (number_values(cells(place), column.name) for place, column in numbers.items())
    ranges = dict(zip(numbers, ((np.nanmin(each), np.nanmax(each)) for each in values), strict=True))
    [((low, high), count)] = Counter(ranges.values()).most_common(1)
    if 2 * count < len(numbers):
        return columns
    alike = {place: numbers[place] for place, (least, most) in ranges.items() if low <= least and most <= high}
    scale = math.hypot(*(column.scale for column in alike.values())) / math.sqrt(len(alike))
    return [replace(alike[place], scale=scale) if place in alike else old for place, old in enumerate(columns)]


def learn_pixels(inputs: Inputs, image_shape: tuple[int, ...]) -> list[NumberColumn]:
    """Return an encoder for every pixel. A channel's pixels share one scaling, so patches compare across positions."""
    if (count := math.prod(image_shape)) != inputs.shape[1]:
        raise InputError(f"Images of shape {image_shape} have {count:,} values, but X has {inputs.shape[1]:,} columns.")
    step, channels = -(-inputs.shape[0] // _MOST_SCALED_IMAGES), math.prod(image_shape[2:])
    pixels = np.array(
        [number_values(inputs.column(index), name)[::step].copy() for index, name in enumerate(inputs.names)]
    )
    scalings = cycle([NumberColumn.fit(pixels[channel::channels].ravel(), "") for channel in range(channels)])
    return [NumberColumn(name, each.centre, each.scale) for name, each in zip(inputs.names, scalings, strict=False)]


def _is_free_text(labels: pl.Series, name: str) -> bool:
    """Return whether a column is free text: it has enough texts of several words, and is too varied for a category."""
    if labels.n_unique() < _FEWEST_TEXTS or usual_length(labels) < 3:
        return False
    is_often_new = labels.is_unique().sum() >= len(labels) / 10
    return is_often_new or bool(_why_not_categories(labels, name))


def _why_not_categories(labels: pl.Series, name: str) -> str:
    if labels.is_empty():
        return EMPTY
    distinct = labels.n_unique()
    words = usual_length(labels)
    if words >= 3 and _NOTE_NAME.fullmatch(name_words(name)):
        return FREE_TEXT
    never_repeats = distinct == len(labels) >= (3 if _ID_NAME.fullmatch(name_words(name)) else 10)
    if never_repeats or distinct > max(MAX_ONE_HOT, len(labels) / 2):
        return FREE_TEXT if words >= 4 else SELDOM_REPEATS
    return ""


def identifies_rows(column: Column) -> bool:
    """Return whether a column was left out as free text, or as an ID that its name shows to be one."""
    is_named_id = column.reason == SELDOM_REPEATS and _ID_NAME.fullmatch(name_words(column.name))
    return bool(is_named_id) or column.reason in (ROW_ID, FREE_TEXT, NO_SHARED_WORDS)


def _numbers_the_rows(values: Float[np.ndarray, " rows"], name: str) -> bool:
    is_counter = fold(name) in _COUNTER_NAMES
    if not (is_counter or _ID_NAME.fullmatch(name_words(name))):
        return False
    if len(values) < 3 or np.any(values != np.round(values)) or len(np.unique(values)) < len(values):
        return False
    # A counter's values must fill at least half of their range, which allows for rows that were removed.
    return not is_counter or bool(np.ptp(values) < 2 * len(values))
