"""Splitting delimited text into cells.

Polars' CSV reader silently pads short rows, and does not report which line a row came from. So quoted text is parsed by
the csv module, and Polars only splits the result into columns.
"""

import csv
import io
import re

import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import fold
from stratagp.tables.grid import ESCAPED, Grid
from stratagp.tables.limits import MAX_CELL_CHARACTERS, MAX_CELLS, MAX_COLUMNS, check_limit
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import Rules
from stratagp.tables.text.header import usual_width

_SAMPLE_LINES = 200
_NUMBER = re.compile(r"[-+]?(\d[\d.]*(,\d[\d.]*)?|\.\d+)([eE][-+]?\d+)?")
_NUMBERS = re.compile(rf"((\?|NA|{_NUMBER.pattern}) +)+(\?|NA|{_NUMBER.pattern})")
_GROUPED = re.compile(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?")
_NUMBER_WITH_COMMA = re.compile(r"[-+]?(\d[\d.]*(,\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)")
# Decoding removed every NUL, so it can stand for "no separator" and can join cells safely.
_NONE = "\0"


def split_text(text: str, options: ReadOptions, rules: Rules | None, notes: list[str], lines_before: int = 0) -> Grid:
    """Split text into a grid of cells, detecting the separator if necessary.

    `lines_before` is the number of lines in the file's earlier pieces.
    """
    check_limit(text.count("\n"), MAX_CELLS // 4, "lines")
    skipped = options.skip_rows or 0
    declared = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)
    if skipped := max(skipped, 1 if declared else 0):
        text = "".join(text.split("\n", min(skipped, len(text) + 1))[skipped:])
    separator = options.separator or (declared[1] if declared else _find_separator(text, options, rules))
    if separator not in (",", _NONE):
        notes.append(f"Cells are separated by {quoted(separator)}.")
    if separator == " ":
        text = text.replace("\t", " ")
    check_limit(text.count(separator), MAX_CELLS, "cells")
    if '"' in text:
        records, starts = _unquote(text, separator, skipped + lines_before)
        rows, lines = pl.Series(records, dtype=pl.String).str.split(_NONE), pl.Series(starts, dtype=pl.Int64)
    else:
        plain = pl.Series([text]).str.split("\n")[0]
        if separator == " ":
            plain = plain.str.strip_chars(" ").str.replace_all(" +", " ")
        rows, lines = plain.str.split(separator), pl.int_range(1, len(plain) + 1, eager=True)
    check_limit(int(rows.list.len().to_numpy().max(initial=0)), MAX_COLUMNS, "columns")
    if "'" in text and (plain := rows.list.eval(pl.element().str.replace(ESCAPED, "${1}"))).ne(rows).any():
        notes.append("Dropped the ' that keeps a spreadsheet from running cells such as '-5 kg as formulas.")
        rows = plain
    dialect, starts_quoted = "," if separator == _NONE else separator, '\n"' in text
    return Grid(rows, lines + skipped + lines_before, dialect, separator=separator, starts_quoted=starts_quoted)


def _unquote(text: str, separator: str, skipped: int) -> tuple[list[str], list[int]]:
    """Parse quoted text. Return each record with its cells joined by NUL, and the line on which each starts."""
    # Padding after a closing quote is harmless, but the strict reader would refuse it.
    padding = " +$" if separator == " " else f'(?<=") +(?={re.escape(separator)}|$)'
    if separator == " " or '" ' in text:
        text = re.sub(f"(?<! ){padding}", "", text, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    records, starts = [], [1]
    try:
        for cells in reader:
            records.append(_NONE.join(cells))
            starts.append(reader.line_num + 1)
    except csv.Error as error:
        line = starts[-1] + skipped
        if "limit" in str(error):
            raise InputError(
                f"Line {line} starts a cell of more than {MAX_CELL_CHARACTERS:,} characters, which is the "
                "limit. A closing quote may be missing."
            ) from None
        raise InputError(
            f"Line {line} has a quoted cell that does not end with a quote. Correct it, check --separator, "
            "or pass over the lines above the table with --skip-rows."
        ) from None
    return records, starts[:-1]


def _find_separator(text: str, options: ReadOptions, rules: Rules | None) -> str:
    """Choose the separator that gives the most rows the same number of cells."""
    lines = [line for line in text[: 1 << 21].split("\n")[:_SAMPLE_LINES] if line.strip()]
    lines = [line for line in lines if not line.startswith(("# ", "```"))] or lines
    if not lines or _is_one_column(lines, options, rules):
        return _NONE
    best, best_score = _NONE, 0.0
    # The comma is last, so that it loses a tie: it may be a decimal mark.
    for separator in "\t;| ,":
        rows = _sample_rows(lines, separator)
        # Take the width from the later rows, because titles come first.
        width = usual_width(rows[len(rows) // 2 :])
        score = float(sum(len(row) == width for row in rows))
        if width == 1 or score * 2 < len(rows):
            # The rows are too ragged to be sure. Still prefer this to no separator, which would hide that they are
            # ragged.
            score = 0.1 if separator != " " and (width > 1 or all(len(row) > 1 for row in rows[:2])) else 0
        elif separator == " ":
            # Spaces also occur within cells, so they count as separators only if they separate numbers.
            share = sum(bool(_NUMBER.fullmatch(cell)) for cell in rows[-1]) / max(1, len(rows[-1]))
            score = score if share == 1 else 0.05 if share > 0 else 0
        if score > best_score:
            best, best_score = separator, score
    return " " if best == "\t" and _spaces_also_part(lines) else best


def _spaces_also_part(lines: list[str]) -> bool:
    """Return whether spaces are separators too: the cells between tabs each hold several space-separated numbers."""
    tabbed = [line for line in lines if "\t" in line]
    later = _sample_rows(tabbed, "\t")[len(tabbed) // 2 :]
    return len(set(map(len, _sample_rows(tabbed, " ")))) == 1 and all(
        any(_NUMBERS.fullmatch(cell.strip()) and not _GROUPED.fullmatch(cell.strip()) for cell in row) for row in later
    )


def _sample_rows(lines: list[str], separator: str) -> list[list[str]]:
    """Split sample lines on a candidate separator."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        # An overlong cell. It is reported, with its line, when the whole file is read.
        return [line.split(separator) for line in lines]


def _is_one_column(lines: list[str], options: ReadOptions, rules: Rules | None) -> bool:
    """Return whether the file has a single column, so that its commas and spaces lie inside cells."""
    if rules and rules.header and fold(lines[0].strip('"')) in (names := set(map(fold, rules.names))):
        # The first line may be a title that happens to be a column's name, so check that no later line is a header.
        cells = ({fold(cell.strip('" ')) for cell in re.split("[,;\t|]", line)} for line in lines[1:])
        return all(len(names & row) < 2 for row in cells)
    numbers = [bool(_NUMBER_WITH_COMMA.fullmatch(line.strip())) for line in lines]
    if numbers[0]:
        return all(numbers) and options.decimal == ","
    return len(lines) > 1 and all(numbers[1:]) and not re.search(r"[,;\t|]", lines[0])
