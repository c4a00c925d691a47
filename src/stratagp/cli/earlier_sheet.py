"""Checking that an earlier sheet of suggestions holds nothing that the user entered, before it is overwritten."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stratagp.cli.experiments import CHANCES, Experiments
from stratagp.common.errors import InputError, NoRows
from stratagp.common.messages import quoted
from stratagp.common.names import fold, match_names
from stratagp.encoding.cells import FAILED, as_labels, nameless
from stratagp.predictions.columns import PARTS
from stratagp.tables import ReadOptions, Table, read_table

_PREDICTION = re.compile(rf".+_({'|'.join(PARTS)}|predicted|prob_.+)|{'|'.join(CHANCES)}", re.DOTALL)
# Matches the table reader's notes that reveal other content in the file: more sheets, titles, remarks or totals.
_UNREAD_PARTS = re.compile(r"Read sheet|Left out|Passed over (?!.* with nothing in)")
# When an input is copied to the runs, it may be rounded by this share of its size or of its column's range, whichever
# is less.
_ROUNDING = 2e-3


class _Cell(NamedTuple):
    text: str  # As written, with case and white space normalised.
    value: Any  # As the reader parsed it.


def _cells(table: Table, title: str) -> list[_Cell]:
    """Return one column's cells, each as text and as a parsed value."""
    texts = [fold(text or "") for text in as_labels(nameless(table.cells[title]))]
    values = table.frame[title] if title in table.frame else pl.repeat(None, len(texts), eager=True)
    return [*map(_Cell, texts, values)]


def _agreement(entered: list[_Cell], copied: list[_Cell], rounding: float) -> np.ndarray:
    """Return a matrix of whether each `entered` cell of the sheet is empty or equals each `copied` cell of the runs."""
    numbers = [cell.value for cell in (*entered, *copied) if isinstance(cell.value, int | float)]
    spread = max(numbers, default=0) - min(numbers, default=0)

    def agree(a: _Cell, b: _Cell) -> bool:
        if a.text in ("", b.text):
            return True
        if isinstance(a.value, int | float) and isinstance(b.value, int | float):
            return abs(a.value - b.value) <= rounding * min(abs(a.value), spread) + 1e-12 * abs(a.value)
        return a.value is not None and a.value == b.value

    return np.array([[agree(a, b) for b in copied] for a in entered], bool).reshape(len(entered), len(copied))


def _inputs_of_another_study(sheet: Table, past: Experiments, written: Sequence[str]) -> list[str]:
    """Return the sheet's input columns, if it was written for a study with other inputs, and otherwise none.

    They are recognised as the columns before the predictions that have no empty cell and are not results.
    """
    titles = sheet.cells.columns
    first = next((index for index, title in enumerate(titles) if _PREDICTION.fullmatch(title)), 0)
    if len(match_names(written, titles)) == len(written):
        return []
    is_result = {title: f"{title}_mean" in titles or match_names([title], past.results.columns) for title in titles}
    return [t for t in titles[:first] if not is_result[t] and all(cell.text for cell in _cells(sheet, t))]


def _losses(sheet: Table, past: Experiments, written: Sequence[str]) -> Iterator[str]:
    """Describe each thing that the user typed into the sheet and has not copied to the table of runs."""
    yield from (f"it holds more than a table. {note}" for note in sheet.notes if _UNREAD_PARTS.match(note))
    titles = [t for t in sheet.cells.columns if t in past.results or not _PREDICTION.fullmatch(t)]
    columns, in_runs = {title: _cells(sheet, title) for title in titles}, match_names(titles, past.header)
    written = [*dict.fromkeys([*written, *_inputs_of_another_study(sheet, past, written)])]
    own, inputs = (match_names(titles, names) for names in (written, past.inputs.columns))
    agrees = np.ones((sheet.cells.height, len(past.failed)), bool)
    for title, title_in_runs in in_runs.items() if past.table else ():
        assert past.table is not None
        if title in inputs or title not in own:
            agrees &= _agreement(columns[title], _cells(past.table, title_in_runs), _ROUNDING * (title in inputs))
    for row, line in enumerate(sheet.lines):
        entered = [title for title in titles if title not in own and columns[title][row].text]
        if unknown := [title for title in entered if title not in in_runs]:
            yield f"it has entries under {quoted(unknown[0])}, and the runs have no such column."
        elif entered and not agrees[row].any():
            yield f"row {line} has an entry under {quoted(entered[0])}, and is not among the runs."
        elif entered:
            # Each run can account for only one row of the sheet, so a repeated run must be copied twice.
            agrees[:, agrees[row].argmax()] = False


def _first_loss(out: Path, options: ReadOptions, past: Experiments, written: Sequence[str]) -> str | None:
    """Describe the first thing that overwriting the file would lose, or return None if there is nothing."""
    try:
        return next(_losses(read_table(out, options), past, written), None)
    except NoRows:
        # A lone header is harmless. It is what remains once the rows have been moved to the runs.
        rows = read_table(out, replace(options, header=False)).cells.rows()
        is_header = len(rows) == 1 and match_names([*written, *past.results.columns], [*map(str, rows[0])])
        return None if is_header else "it holds no table."


def check_nothing_is_lost(out: Path | None, past: Experiments, written: Sequence[str], reading: ReadOptions) -> None:
    """Refuse to replace `out` unless every row in which the user has entered something is among the runs.

    Args:
        out: the file that is about to be written.
        past: the runs.
        written: the columns that `suggest` itself fills in, apart from its predictions.
        reading: the user's options for reading the runs. Those that locate the table within its file are ignored.
    """
    if out is None or not out.is_file() or not out.stat().st_size:
        return
    missing, problems = (*reading.missing, FAILED), []
    # Try the user's own dialect, in case a spreadsheet saved the file again, and then the one in which it was written.
    as_saved = ReadOptions(reading.separator, reading.decimal, reading.encoding, header=True, missing=missing)
    for options in dict.fromkeys([as_saved, ReadOptions(header=True, missing=missing)]):
        try:
            problem = _first_loss(out, options, past, written)
        except (InputError, OSError) as error:
            problem = f"it cannot be read. {error}"
        if problem is None:
            return
        problems.append(problem)
    raise InputError(
        f"{quoted(out, 300)} is not overwritten, since {problems[0]} Copy its rows to the runs, delete it, or choose "
        "another --out."
    )
