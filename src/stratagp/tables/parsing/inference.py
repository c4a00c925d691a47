"""Inferring what each column of text holds, and any decimal mark or date order that its own cells determine."""

from dataclasses import dataclass

import polars as pl

from stratagp.encoding.cells import LIMIT, MISSING, blank_out, mostly, plain_numbers, truth_values
from stratagp.tables.parsing.date_text import look_like_dates, need_an_order, read_clocks, read_dates
from stratagp.tables.parsing.number_text import NumberReadings, read_numbers
from stratagp.tables.rules import DateOrder, Kind

DAY_MICROSECONDS = 86_400_000_000


@dataclass(frozen=True)
class TextColumn:
    """A column of text with its inferred kind.

    `text` is null in empty cells, and in the cells that a workbook stored as numbers, which are in `stored`.
    """

    name: str
    kind: Kind
    text: pl.Series
    stored: pl.Series | None = None
    readings: NumberReadings | None = None
    date_order: DateOrder = ""
    limits: pl.Series | None = None  # The sign before each detection limit, such as "<".


def infer_column(
    name: str, cells: pl.Series, stored: pl.Series | None, kind: Kind | None, missing: list[str]
) -> TextColumn:
    """Blank out a column's missing values, and infer its kind unless `kind` gives it."""
    if stored is None and not missing and kind in (None, "number"):
        # Most columns are plain numbers, so skip the search for the many spellings of an empty cell.
        plain = plain_numbers(cells)
        if 0 < plain.is_finite().sum() == cells.count():
            return TextColumn(name, "number", cells, None, read_numbers(cells))
    words = blank_out(cells, ["", *missing])
    if codes := plain_numbers(pl.Series(missing, dtype=pl.String)).drop_nulls().to_list():
        # A code such as -999 is often written -999.0.
        found = plain_numbers(words.str.replace(r",(0|00|0000+)$", "")).is_in(codes)
        words = words.set(found.fill_null(False), None)
    if kind in ("text", "category"):
        return TextColumn(name, kind, words)
    text = blank_out(words)
    if kind in (None, "number"):
        if stored is not None:
            stored = stored.set(text.is_null(), None)
        written = text if stored is None else text.set(stored.is_not_null(), None)
        limits = written.str.extract(LIMIT, 0)
        readings = read_numbers(written.str.replace(LIMIT, "") if limits.count() else written)
        fits = readings.fits if stored is None else readings.fits | stored.is_not_null()
        # Bands such as "<5", "5-10" and ">10" are labels. So "<5" is a detection limit only among measured values.
        measured = fits & limits.is_null()
        has_limits = (
            limits.count() > 0 and text.filter(measured).n_unique() > text.filter(~fits).drop_nulls().n_unique()
        )
        if kind or mostly(text, fits if has_limits else measured):
            return TextColumn(name, "number", written, stored, readings, limits=limits if limits.count() else None)
    kind = kind or _other_kind(text)
    if kind == "text":
        return TextColumn(name, "text" if blank_out(words, MISSING).count() else "unread", words)
    return TextColumn(name, kind, text, date_order=_proven_order(text) if kind == "date" else "")


def _other_kind(text: pl.Series) -> Kind:
    """Infer the kind of a column that does not hold numbers."""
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
        within_day = clocks.dt.total_microseconds().is_between(0, DAY_MICROSECONDS, closed="left")
        return "time" if (within_day & text.str.contains(":")).all() else "duration"
    return "text"


def _proven_order(text: pl.Series) -> DateOrder:
    """Return the date order under which more of the cells are valid dates, or "" for a tie."""
    doubtful = text.filter(need_an_order(text))
    day_first, month_first = (read_dates(doubtful, order).count() for order in ("dmy", "mdy"))
    return "" if day_first == month_first else "dmy" if day_first > month_first else "mdy"
