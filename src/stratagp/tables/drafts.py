"""A first look at each text column on its own: what it holds, and which spellings it proves."""

from dataclasses import dataclass

import polars as pl

from stratagp.encoding.cells import (
    MISSING,
    MISSING_AMONG_NUMBERS,
    blank_out,
    mostly,
    plain_numbers,
    truth_values,
)
from stratagp.tables.date_text import look_like_dates, need_an_order, read_clocks, read_dates
from stratagp.tables.number_text import NumberReadings, read_numbers

DAY_MICROSECONDS = 86_400_000_000


@dataclass(frozen=True)
class Draft:
    """`text` is null in empty cells, and in the cells that a workbook `stored` as numbers."""

    name: str
    kind: str
    text: pl.Series
    stored: pl.Series | None = None
    readings: NumberReadings | None = None
    date_order: str = ""


def draft_column(name: str, cells: pl.Series, stored: pl.Series | None, kind: str | None, missing: list[str]) -> Draft:
    """`kind` is None if it is to be inferred."""
    if stored is None and not missing and kind in (None, "number"):
        # Most columns are bare numbers, and need no search for spellings of an empty cell.
        plain = plain_numbers(cells)
        if 0 < plain.is_finite().sum() == cells.count():
            return Draft(name, "number", cells, None, read_numbers(cells))
    words = blank_out(cells, [*MISSING, *missing])
    if codes := plain_numbers(pl.Series(missing, dtype=pl.String)).drop_nulls().to_list():
        # A code such as -999 is often written -999.0.
        found = plain_numbers(words.str.replace(r",(0|00|0000+)$", "")).is_in(codes)
        words = words.set(found.fill_null(False), None)
    if kind in ("text", "category"):
        return Draft(name, kind, words)
    text = blank_out(words, MISSING_AMONG_NUMBERS)
    if kind in (None, "number"):
        if stored is not None:
            stored = stored.set(text.is_null(), None)
        written = text if stored is None else text.set(stored.is_not_null(), None)
        readings = read_numbers(written)
        fits = readings.fits if stored is None else readings.fits | stored.is_not_null()
        if kind or mostly(text, fits):
            return Draft(name, "number", written, stored, readings)
    kind = kind or _other_kind(text)
    if kind == "text":
        return Draft(name, "text" if words.count() else "unread", words)
    return Draft(name, kind, text, date_order=_proven_order(text) if kind == "date" else "")


def _other_kind(text: pl.Series) -> str:
    if not text.count():
        return "text"
    if truth_values(text).count() == text.count():
        return "boolean"
    if not text.str.contains("[0-9][-/.:年a-zA-Z ]|[0-9]{4}").any():
        return "text"
    if mostly(text, look_like_dates(text)):
        return "date"
    clocks = read_clocks(text)
    if mostly(text, clocks.is_not_null()):
        return "time" if (clocks.dt.total_microseconds() < DAY_MICROSECONDS).all() else "duration"
    return "text"


def _proven_order(text: pl.Series) -> str:
    """The order under which more of the cells are real dates, or "" for a tie."""
    doubtful = text.filter(need_an_order(text))
    day_first, month_first = (read_dates(doubtful, order).count() for order in ("dmy", "mdy"))
    return "" if day_first == month_first else "dmy" if day_first > month_first else "mdy"
