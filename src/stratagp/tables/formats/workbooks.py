"""Choosing one sheet of a workbook, and laying out its cells."""

import warnings
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from jaxtyping import Int

from stratagp.common.errors import InputError
from stratagp.common.messages import counted, listed, printable, quoted
from stratagp.common.names import fold, match_names
from stratagp.encoding.cells import as_labels
from stratagp.tables.formats.sources import Source
from stratagp.tables.grid import WORKBOOK, Grid
from stratagp.tables.limits import MAX_BYTES, MAX_COLUMNS, MAX_SHEET_CELLS, check_expansion, check_limit
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import Rules

if TYPE_CHECKING:
    from stratagp.tables.formats.sheets import Cell, Sheet

# Gaps, repeats and merged ranges take no room in the file, so a tiny file could declare a huge grid. If the grid has
# more cells than the first number, the file must store at least one in 20 of them explicitly.
_FREE_CELLS, _CELLS_PER_WRITTEN = 2_000_000, 20
_TOP_ROWS = 30


def read_sheet(source: Source, options: ReadOptions, rules: Rules | None, notes: list[str]) -> Grid:
    """Read one sheet of a workbook into a grid of text, with its stored numbers beside it."""
    # Importing openpyxl takes 0.2 s, which no other format should wait for.
    from stratagp.tables.formats.sheets import open_sheets

    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sheets = open_sheets(source.content(), source.size)
            name = _choose_sheet(sheets, options.sheet, rules)
            cells = [*_within_limits(sheets[name].cells(), source.size)]
    except (InputError, MemoryError):
        raise
    except Exception as error:  # These libraries raise whatever a damaged file happens to cause.
        raise InputError(
            "The file is not a workbook that can be read. It may be damaged or protected by a password "
            f"({printable(str(error).partition(chr(10))[0][:200])}). Save it again, as xlsx or CSV."
        ) from None
    if others := [quoted(other) for other in sheets if other != name]:
        notes.append(f"Read sheet {quoted(name)}. Use --sheet for another: {listed(others)}.")
    written = [cell for cell in cells if cell.text is not None]
    if not written:
        raise InputError(f"Sheet {quoted(name)} is empty.")
    places = _lay_out(written, [cell for cell in cells if cell.text is None], notes)
    # The extra last entry is for empty cells. The text's total size is checked before shared text is copied.
    lengths = np.array([len(cell.text or "") for cell in written] + [0])
    check_expansion(n_characters := int(lengths[places].sum()), source.size)
    check_limit(n_characters, MAX_BYTES, "characters on one sheet")
    texts = pl.Series([cell.text or None for cell in written] + [""], dtype=pl.String)
    numbers = pl.Series([cell.number for cell in written] + [None], dtype=pl.Float64)
    # Very large numbers are written with all their digits, since they are often IDs.
    long = numbers.set((numbers.abs() < 2**53).fill_null(True), None).cast(pl.Int128, strict=False).cast(pl.String)
    texts = texts.fill_null(long).fill_null(as_labels(numbers)).fill_null("")
    lines = pl.int_range(1, len(places) + 1, eager=True)[options.skip_rows or 0 :]
    columns = places[options.skip_rows or 0 :].T
    rows = pl.DataFrame({str(at): _without_midnights(texts[column]) for at, column in enumerate(columns)})
    stored = pl.DataFrame({str(at): numbers[column] for at, column in enumerate(columns)})
    return Grid(rows.select(pl.concat_list(pl.all())).to_series(), lines, WORKBOOK, stored)


def _within_limits(cells: Iterator["Cell"], stored_bytes: int) -> Iterator["Cell"]:
    """Pass the cells on, and raise `InputError` once they are too many or hold too much text."""
    n_characters = 0
    for count, cell in enumerate(cells):
        n_characters += len(cell.text or "")
        if count % 1000 == 0:
            check_limit(count, MAX_SHEET_CELLS, "cells on one sheet")
            check_expansion(n_characters, stored_bytes)
        yield cell


def _lay_out(written: list["Cell"], merged: list["Cell"], notes: list[str]) -> Int[np.ndarray, "rows columns"]:
    """Return a grid with the index in `written` of each position's value, or `len(written)` where it is empty.

    A merged range repeats its value, unless it looks like a title.
    """
    height, left = max(cell.row + cell.height for cell in written), min(cell.column for cell in written)
    width = max(cell.column + cell.width for cell in written) - left
    check_limit(width, MAX_COLUMNS, "columns")
    most = min(MAX_SHEET_CELLS, max(_FREE_CELLS, _CELLS_PER_WRITTEN * len(written)))
    check_limit(height * width, most, "cells on one sheet, with its gaps and repeats")
    places = np.full((height, width), len(written), np.int32)
    for index, (row, column, _, _, n_rows, n_columns) in enumerate(written):
        places[row : row + n_rows, column - left : column - left + n_columns] = index
    check_limit(sum(min(cell.height, height) * min(cell.width, width) for cell in merged), most, "merged cells")
    filled, n_ranges = places < len(written), 0
    # A column that never has a value of its own exists only for the layout, so merged ranges do not fill it.
    is_used, n_in_row = filled.sum(axis=0) > 0, filled.sum(axis=1)
    for row, column, _, _, n_rows, n_columns in merged:
        if row < height and 0 <= (at := column - left) < width and filled[row, at]:
            is_title = n_columns > 1 and n_in_row[row] == 1
            if not is_title:
                places[row : row + n_rows, at : at + n_columns][:, is_used[at : at + n_columns]] = places[row, at]
                n_ranges += 1
    if n_ranges:
        notes.append(f"The sheet has {counted(n_ranges, 'merged range')}. Each value holds for its whole range.")
    return places


def _without_midnights(text: pl.Series) -> pl.Series:
    """Remove the time from a column's dates if all of them are at midnight."""
    dated = text.str.contains(r"^\d{4}-\d\d-\d\d \d\d:")
    is_days = text.filter(dated).str.ends_with(" 00:00:00").all()
    return text.str.strip_suffix(" 00:00:00").zip_with(dated, text) if is_days else text


def _choose_sheet(sheets: dict[str, "Sheet"], wanted: str | None, rules: Rules | None) -> str:
    """Return the name of the sheet that the user asked for by name or number, or else of the most likely table."""
    names = [*sheets]
    if wanted is not None:
        if found := match_names([str(wanted)], names):
            return found[str(wanted)]
        if str(wanted) in (numbers := [str(place + 1) for place in range(len(names))]):
            return names[numbers.index(str(wanted))]
        raise InputError(f"There is no sheet {quoted(wanted)}. --sheet can be {listed([*map(quoted, names)])}.")
    if not names:
        raise InputError("The workbook has no sheets that can be read. Save it as an ordinary xlsx, or as CSV.")
    known = set(map(fold, rules.names)) if rules and rules.header else set()

    def likeness_to_table(name: str) -> tuple[bool, bool, bool, bool]:
        cells = (cell for cell in sheets[name].cells() if cell.text is not None)
        top = [*islice(cells, 1)]
        top += takewhile(lambda cell: cell.row < top[0].row + _TOP_ROWS, cells)
        has_names = 2 * len(known.intersection(fold((cell.text or "")[:1000]) for cell in top)) > len(known)
        figures = sum(cell.number is not None or (cell.text or "")[-1:].isdigit() for cell in top)
        return sheets[name].visible, has_names, len({cell.column for cell in top}) > 1 and figures > 2, bool(top)

    # Prefer a visible sheet, then one with the expected column names, then one with figures. The first wins a tie.
    return max(names, key=likeness_to_table) if len(names) > 1 else names[0]
