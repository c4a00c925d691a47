"""Reads a table in which rows with bad cells are marked, in place of an error for the whole file."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from stratagp.common.errors import BadCells
from stratagp.common.messages import quoted
from stratagp.tables.grid import Body
from stratagp.tables.reading import Table


def same_cells(cells: pl.Series, rows: Sequence[int] | pl.Series) -> pl.Series:
    """Mark the cells that equal the cell in any of these rows."""
    text = cells.cast(pl.String, strict=False) if cells.dtype != pl.Duration else cells.to_physical()
    return text.is_in(text.gather(pl.Series(rows)).implode()).fill_null(False)


def with_reasons(reasons: pl.Series, is_bad: pl.Series, name: str, cells: pl.Series, problem: str) -> pl.Series:
    """Add, for each bad row, a sentence that quotes its cell and says what is wrong with it."""
    rows, said = is_bad.arg_true(), f"{problem.partition('. ')[0].rstrip('.')}."
    sentences = [
        f"{earlier or ''} Column {quoted(name)} holds {quoted(cell)}, {said}".lstrip()
        for earlier, cell in zip(reasons[rows], cells[rows], strict=True)
    ]
    return reasons.clone().scatter(rows, sentences)


def _emptied(frame: pl.DataFrame, name: str, is_bad: pl.Series) -> pl.DataFrame:
    cells = frame.get_column(name)
    empty = cells.clear(len(cells))
    return frame.clone().replace_column(frame.columns.index(name), empty.zip_with(is_bad, cells))


def marking_bad_rows(body: Body, convert: Callable[[Body], Table]) -> Table:
    """Convert the text cells to typed columns, with bad cells read as empty and listed in the table's `skip_reasons`.

    A fault of the whole file, such as an unclear decimal mark, is still an error.
    """
    given, reasons = body.cells, pl.repeat(None, body.cells.height, dtype=pl.String, eager=True)
    while True:
        try:
            return replace(convert(body), cells=given, skip_reasons=reasons)
        except BadCells as bad:
            if not (is_bad := same_cells(cells := body.column(bad.column), bad.rows)).any():
                raise
            reasons = with_reasons(reasons, is_bad, bad.column, cells, bad.problem)
            numbers = None if body.numbers is None else _emptied(body.numbers, bad.column, is_bad)
            body = replace(body, cells=_emptied(body.cells, bad.column, is_bad), numbers=numbers)
