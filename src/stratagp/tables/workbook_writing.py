"""Writing a table as an Excel workbook."""

import datetime as dt
import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from stratagp.common.atomic_files import atomic_write
from stratagp.common.errors import InputError
from stratagp.common.messages import quoted

_LEAST_WIDTH, _DATETIME_WIDTH = 12, 20
# Excel's own limits. The header takes one row.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_DIGITS = 2**20 - 1, 2**14, 2**15 - 1, 15
_FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ADVICE = "Write .csv or .parquet instead."


def one_sheet(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Join the pieces of a table, or refuse it as soon as it is too large for a sheet."""
    pieces = []
    for frame in frames:
        pieces.append(frame)
        if sum(map(len, pieces)) > _MOST_ROWS or frame.width > _MOST_COLUMNS:
            raise InputError(f"A workbook holds at most {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns. {_ADVICE}")
    return pl.concat(pieces, how="vertical_relaxed")


def _is_stored_as_it_is(value: Any) -> bool:
    """Return whether a workbook can store this value exactly, unlike time zones, early dates and very long numbers."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < 10**_MOST_DIGITS
    if isinstance(value, dt.date):
        return value.year > 1900 and getattr(value, "tzinfo", None) is None
    return value is None or isinstance(value, dt.time | dt.timedelta)


def write_workbook(frame: pl.DataFrame, destination: Path, percentages: Collection[str] = ()) -> None:
    """Write one sheet, with a frozen header. The columns named in `percentages` are shown as such."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    sheet = (book := Workbook(write_only=True)).create_sheet()

    def cell_for(value: Any, name: str) -> Any:
        if not _is_stored_as_it_is(value):
            text = _FORBIDDEN_IN_XML.sub(lambda found: ascii(found[0])[1:-1], str(value))
            if len(text) > _MOST_CHARACTERS:
                raise InputError(f"Column {quoted(name)} has a cell that is too long for a workbook. {_ADVICE}")
            # Text stays text, also where it looks like a formula or an error.
            (cell := WriteOnlyCell(sheet, text)).data_type = "s"
            return cell
        if name in percentages:
            (value := WriteOnlyCell(sheet, value)).number_format = "0.0##%"
        return value

    titles = [cell_for(name, name) for name in frame.columns]
    for place, (title, column) in enumerate(zip(titles, frame, strict=True), 1):
        least = _DATETIME_WIDTH if column.dtype == pl.Datetime else _LEAST_WIDTH
        title.font, sheet.column_dimensions[get_column_letter(place)].width = (
            Font(bold=True),
            max(len(column.name) + 3, least),
        )
    sheet.freeze_panes, names = "A2", frame.columns
    try:
        sheet.append(titles)
        for row in frame.iter_rows():
            sheet.append(list(map(cell_for, row, names)))
        with atomic_write(destination) as stream:
            book.save(stream)
    finally:
        # openpyxl would remove its temporary file only at an ordinary exit, which a failed command does not make.
        with suppress(AttributeError, OSError, ValueError):
            sheet._rows.close()
            sheet._writer.close()
            sheet._writer.cleanup()
