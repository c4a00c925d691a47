"""Extracting the table from a grid: removing titles, comments, blank rows and totals, and handling ragged rows."""

from dataclasses import replace

import polars as pl

from stratagp.common.errors import InputError, NoRows
from stratagp.common.messages import counted, listed, quoted
from stratagp.encoding.cells import PADDING, plain_numbers
from stratagp.tables.grid import Body, Grid, line_word
from stratagp.tables.limits import MAX_CELLS, check_limit
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import Rules
from stratagp.tables.text.asides import count_unit_rows, usual_size, without_asides
from stratagp.tables.text.column_names import name_by_header, name_by_position
from stratagp.tables.text.header import find_start

_TOP_ROWS = 200
_NO_UNIT = {"", "-", "–", "—", "[-]", "(-)"}


def _rows_of(grid: Grid) -> pl.DataFrame:
    """Make a frame with each row's cells, line, index, size and number of filled cells, without final blank rows."""
    stripped = grid.rows.list.eval(pl.element().str.strip_chars(PADDING))
    rows = pl.DataFrame({"cells": stripped, "line": grid.lines}).with_row_index("index")
    rows = rows.with_columns(
        size=pl.col("cells").list.len(), filled=pl.col("cells").list.eval(pl.element() != "").list.sum()
    )
    return rows if grid.continues else rows.filter(pl.col("filled").cum_sum(reverse=True) > 0)


def _cells(rows: pl.DataFrame, width: int) -> pl.DataFrame:
    """Spread the rows' lists of cells into `width` columns, with null for an empty cell."""
    check_limit(width * rows.height, MAX_CELLS, "cells")
    return rows.select(
        pl.col("cells").list.get(place, null_on_oob=True).replace("", None).alias(str(place)) for place in range(width)
    )


def _named(frame: pl.DataFrame, names: dict[int, str]) -> pl.DataFrame:
    return pl.DataFrame({name: frame.to_series(place) for place, name in names.items()})


def find_body(grid: Grid, options: ReadOptions, rules: Rules | None, optional: list[str], notes: list[str]) -> Body:
    """Find the header, any units and the rows of data in a grid, and return the table with named columns.

    `optional` names the columns of `rules` that a file with no header may leave out.
    """
    word = line_word(grid.dialect)
    rows = _rows_of(grid).filter(pl.col("filled").cum_sum() > 0)
    if rows.is_empty():
        raise InputError("The file is empty." if not options.skip_rows else "--skip-rows leaves no rows.")
    top = rows.head(_TOP_ROWS)
    places = [f"{word} {line}" for line in top["line"]]
    start, has_header = find_start(top["cells"].to_list(), places, grid.dialect, options, rules)
    if start:
        notes.append(f"Passed over a title or notes above {places[start].lower()}. --skip-rows changes that.")
    titles: list[str] | None = rows["cells"][start].to_list() if has_header else None
    rows = rows[start + has_header :]

    units = rows["cells"][0].to_list() if rows.height else []
    n_units = count_unit_rows(rows) if has_header else 0
    # A single row of words could also be a second header row, so it counts as units only with --units-row, if it is all
    # dashes, or if the training file had the same row.
    is_dashes = has_header and len(units) > 1 and any(units) and set(units) <= _NO_UNIT
    if options.units_row or n_units > 1 or is_dashes or (rules and rules.units and units == rules.units):
        if lines := rows["line"].head(max(n_units, 1)).cast(pl.String).to_list():
            notes.append(f"Passed over the units on {word.lower()} {listed(lines)}.")
        rows = rows[len(lines) :]
    else:
        units = []
    rows = without_asides(rows, titles, grid, notes)
    if rows.is_empty():
        raise NoRows(f"The file has no data rows below its header on {places[start].lower()}.")
    if titles is not None:
        titles = _aligned(titles, rows, grid, notes)
    rows, width = _settle_ragged(rows, titles, options, notes)
    cells = _cells(rows, width)
    empty = [column.null_count() == cells.height for column in cells]
    if titles is None:
        names = name_by_position(empty, rules, optional, notes)
    else:
        names = name_by_header(titles, empty, options, places[start], notes)
    numbers = None if grid.numbers is None else _named(grid.numbers[rows["index"]], names)
    return Body(_named(cells, names), rows["line"], grid.dialect, has_header, units, numbers, titles, width, names)


def continue_body(grid: Grid, first: Body, options: ReadOptions, notes: list[str]) -> Body:
    """Extract the table from a later piece of a file, with the layout of its `first` piece."""
    titles = first.titles or [first.names.get(place, "") for place in range(first.width)]
    rows = without_asides(_rows_of(grid), titles, grid, notes)
    rows = _settle_ragged(rows, titles, options, notes)[0] if rows.height else rows
    cells = _cells(rows, len(titles))
    for place in (place for place, title in enumerate(titles) if not title and place not in first.names):
        for row in cells.to_series(place).is_not_null().arg_true():
            raise InputError(
                f"Line {rows['line'][row]} has a value in column {place + 1}, which has no name and was empty at "
                "the top of the file. Give it a name in a header."
            )
    return replace(first, cells=_named(cells, first.names), lines=rows["line"])


def _are_numbers(rows: pl.Series, dialect: str) -> bool:
    """Return whether all cells are numbers.

    In a comma-separated file, some cell must have a decimal point, to rule out numbers split at a decimal comma.
    """
    cells = rows.explode()
    return plain_numbers(cells).null_count() == 0 and (dialect != "," or cells.str.contains(".", literal=True).any())


def _aligned(titles: list[str], rows: pl.DataFrame, grid: Grid, notes: list[str]) -> list[str]:
    """Align the header with the rows, by dropping NumPy's comment mark or adding a blank title above row names."""
    size = usual_size(rows)
    if titles[0] == "#" and len(titles) == size + 1:
        notes.append("Took the last comment for the header. --no-header changes that.")
        return titles[1:]
    if len(titles) == size - 1 and (rows["size"] == size).all() and (rows["cells"].list.last() != "").any():
        names = rows["cells"].list.first()
        is_whole = names.cast(pl.Int64, strict=False).is_not_null().all()
        is_words = plain_numbers(names).is_null().any()
        # In a comma-separated file, bare digits may be the first half of a number with a decimal comma.
        if names.is_unique().all() and (is_words or (is_whole and (grid.dialect != "," or grid.starts_quoted))):
            notes.append("The header is one name short, so the first column holds row names, as R writes them.")
            return ["", *titles]
        if plain_numbers(names).is_null().all() and _are_numbers(rows["cells"].list.slice(1), grid.dialect):
            notes.append("The header is one name short, so the first column's labels are taken to have no name.")
            return ["", *titles]
    return titles


def _settle_ragged(
    rows: pl.DataFrame, titles: list[str] | None, options: ReadOptions, notes: list[str]
) -> tuple[pl.DataFrame, int]:
    """Find the table's width, and refuse, pad or skip the rows of another width, as the options say."""
    usual = usual_size(rows)
    width = len(titles) if titles else usual
    if titles and usual < width and not any(titles[usual:]):
        width = usual
    if (rows["size"] == width).all():
        return rows, width
    size = pl.col("size")
    overflows = pl.col("cells").list.slice(width).list.join("") != ""
    # A spare separator at the end of every row is harmless. In one row, it may have shifted the cells.
    ragged = (size < width) | overflows | ~size.is_in([width, usual, len(titles or ())])
    if options.ragged == "pad":
        ragged = overflows
    odd = rows.filter(ragged)
    if odd.height and (options.ragged != "skip" or odd.height == rows.height):
        row = odd.row(0, named=True)
        if row["size"] < width:
            problem = f"nothing for column {quoted(titles[row['size']] if titles else row['size'] + 1)}"
            advice = "use --ragged pad to take the missing cells as empty, or --ragged skip"
        else:
            problem = f"a cell after the last column, {quoted(titles[-1] if titles else width)}"
            advice = "put quotes round a cell that holds the separator, or use --ragged skip"
        raise InputError(
            f"Line {row['line']} has {counted(row['size'], 'cell')} where the table has {width}, so there is "
            f"{problem}. Check --separator and --skip-rows, {advice} to leave such rows out."
        )
    if odd.height:
        lines = listed([str(line) for line in odd["line"]])
        notes.append(f"Left out {counted(odd.height, 'ragged row')}, on line {lines}.")
    return rows.filter(~ragged), width
