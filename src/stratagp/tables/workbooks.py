"""Reading one sheet of an xlsx or xls workbook."""

import io
import re
import zipfile
import zlib
from typing import Literal

import fastexcel
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, printable, quoted
from stratagp.common.names import fold, match_names
from stratagp.encoding.cells import as_labels
from stratagp.tables.grid import Grid
from stratagp.tables.limits import MAX_BYTES, MAX_SHEET_CELLS, check_limit
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import Rules

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_sheet(data: bytes, options: ReadOptions, rules: Rules | None, notes: list[str]) -> Grid:
    try:
        if data.startswith(b"PK"):
            _check_size(data)
        book = fastexcel.read_excel(data)
        name = _choose_sheet(book, options.sheet, rules)
        if len(book.sheet_names) > 1:
            others = listed([quoted(other) for other in book.sheet_names if other != name])
            notes.append(f"Read sheet {quoted(name)}. Use --sheet for another: {others}.")
        views = [_load(book, name, dtype) for dtype in ("string", "float", "duration", "datetime")]
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            "The file is not a workbook that can be read. It may be damaged, protected by a password, or "
            f"a zip archive that needs unpacking ({printable(str(error).partition(chr(10))[0])})."
        ) from None
    if views[0].is_empty():
        raise InputError(f"Sheet {quoted(name)} is empty.")
    texts, numbers = zip(*(_merge(*column) for column in zip(*views, strict=True)), strict=True)
    rows = pl.DataFrame(texts).select(pl.concat_list(pl.all())).to_series()
    lines, kept = pl.int_range(1, len(rows) + 1, eager=True), slice(options.skip_rows or 0, None)
    return Grid(rows[kept], lines[kept], "workbook", pl.DataFrame(numbers)[kept])


def _load(
    book: fastexcel.ExcelReader, name: str, dtype: Literal["string", "float", "duration", "datetime"]
) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _merge(text: pl.Series, number: pl.Series, length: pl.Series, moment: pl.Series) -> tuple[pl.Series, pl.Series]:
    """One column's text, and its stored numbers, from the reader's four views of it."""
    # The text view rounds to nine decimals. The float view is exact, but also converts text and booleans:
    # those are the cells that the datetime view cannot convert.
    stored = moment.is_not_null() | (number.abs() > 1e6)
    number = number.set(~(stored & ~text.is_in(["true", "false"])).fill_null(False), None)
    # Long digit strings, such as IDs, would lose digits as floats.
    text = as_labels(number.set((number.abs() >= 2**53).fill_null(False), None)).fill_null(text)
    dated = length.is_not_null()
    clocks = text.filter(dated)
    # Times and durations are stored as days since the end of 1899.
    if (clocks < "1901").all() and (clocks.str.starts_with("1899") | ~clocks.str.ends_with("00:00:00")).any():
        seconds = (pl.lit(length).dt.total_milliseconds() + 500) // 1000
        parts = [part.cast(pl.String).str.zfill(2) for part in (seconds // 3600, seconds // 60 % 60, seconds % 60)]
        text = pl.select(pl.concat_str(parts, separator=":")).to_series().fill_null(text)
    elif clocks.str.ends_with(" 00:00:00").all():
        text = text.str.strip_suffix(" 00:00:00").zip_with(dated, text)
    return text.fill_null("").alias(number.name), number


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | None, rules: Rules | None) -> str:
    names = book.sheet_names
    if wanted is not None:
        if found := match_names([str(wanted)], names):
            return found[str(wanted)]
        if str(wanted) in (numbers := [str(place + 1) for place in range(len(names))]):
            return names[numbers.index(str(wanted))]
        raise InputError(f"There is no sheet {quoted(wanted)}. --sheet can be {listed([*map(quoted, names)])}.")
    if not names:
        raise InputError("The workbook has no sheets.")
    known = set(map(fold, rules.names)) if rules and rules.header else set()

    def promise(name: str) -> tuple[bool, bool, bool, bool]:
        sheet = book.load_sheet(name, header_row=None, n_rows=30, dtypes="string")
        top = [cell for row in sheet.to_polars().rows() for cell in row if cell]
        has_names = 2 * len(known.intersection(map(fold, top))) > len(known)
        figures = sum(cell[-1].isdigit() for cell in top)
        return sheet.visible == "visible", has_names, sheet.width > 1 and figures > 2, bool(top)

    # The first visible sheet that looks like a table, rather than like notes.
    return max(names, key=promise) if len(names) > 1 else names[0]


def _check_size(data: bytes) -> None:
    """The reader lays out a sheet's whole rectangle in memory, even for two cells in opposite corners."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_limit(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes once decompressed")
        for part in archive.infolist():
            if "worksheets/" not in part.filename:
                continue
            # Only cells with content count, so formatting that runs to the last row is harmless.
            height = width = 0
            for cell in re.finditer(rb'c [^<>]*?r="([A-Z]{1,3})(\d{1,10})"[^<>/]*>', archive.read(part)):
                height, width = max(height, int(cell[2])), max(width, int(cell[1], 36))
            letters = [width // 36**place % 36 for place in range(3)]
            columns = sum((letter - 9) * 26**place for place, letter in enumerate(letters) if letter)
            check_limit(height * columns, MAX_SHEET_CELLS, "cells on one sheet")
