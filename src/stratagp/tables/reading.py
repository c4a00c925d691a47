"""Reading a file into a typed table."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Shaped

from stratagp.common.errors import InputError, NoRows
from stratagp.common.forks import before_using_polars
from stratagp.common.messages import counted, quoted
from stratagp.common.names import match_names, resolve_name
from stratagp.common.row_numbers import counting_by
from stratagp.common.stored_values import Contents
from stratagp.encoding.cells import FAILED, LIMIT, nameless, says_failed
from stratagp.encoding.values import is_categorical
from stratagp.tables.formats.reader import Reader
from stratagp.tables.formats.sources import Location, Source
from stratagp.tables.grid import UNSAVED, WORKBOOK, Body, line_word
from stratagp.tables.options import ReadOptions
from stratagp.tables.parsing.conversion import Converter, check_cell_sizes
from stratagp.tables.parsing.inference import TextColumn, infer_column
from stratagp.tables.rules import ColumnRule, Kind, Rules

_DEFAULTS = ReadOptions()


@dataclass(frozen=True, eq=False)
class Table:
    """A file's rows, in order.

    `frame` holds the typed columns, under the training file's names if rules were given. `cells` holds
    every column as the file wrote it, and `lines` the line on which each row starts, counted from 1
    (as text that names the file, in a sample of a folder).
    """

    frame: pl.DataFrame
    cells: pl.DataFrame
    lines: Shaped[np.ndarray, " rows"]
    rules: Contents
    notes: list[str]
    censored: dict[str, pl.Series]  # each column that has detection limits or failed runs, as plain text such as "<0.5"
    line_word: str = "Line"
    skip_reasons: pl.Series | None = None  # if bad cells were read as empty ones: what was wrong with each row, or null

    def naming_rows(self) -> AbstractContextManager[None]:
        """Return a context in which messages name these rows by their lines in the file, or their rows on the sheet."""
        return counting_by(self.line_word, self.lines)

    def column(self, name: str) -> str:
        """Return the column name in `frame` that matches the user's `name`, or raise `InputError` with a suggestion."""
        return resolve_name(name, self.frame.columns)

    def target(self, name: str) -> pl.Series:
        """Return a column for use as a target, with any detection limits such as "<0.5" kept as text."""
        name = self.column(name)
        return self.censored.get(name, self.frame[name]).alias(name)


def read_table(
    source: Location,
    options: ReadOptions = _DEFAULTS,
    rules: Contents | None = None,
    drop: Sequence[str] = (),
    *,
    targets: Sequence[str] = (),
) -> Table:
    """Read a file, or standard input for "-". Its format follows from its content.

    With the `rules` of an earlier table, columns get the names and types that they had there. Columns in
    `drop` are in `cells` but not in `frame`. `targets` are noted in the rules, so that a later file with
    no header may leave them out.
    """
    learnt = None if rules is None else Rules.from_dict(rules)
    body, notes = whole_body(source, reader_for(options, learnt, [*targets, *drop]))
    return typed_table(body, options, learnt, drop, targets, notes)


def whole_body(source: Location, reader: Reader) -> tuple[Body, list[str]]:
    """Read the whole file, and return its cells as named columns of text, with the reader's notes."""
    notes: list[str] = []
    for body in reader.pieces(Source.of(source), notes):
        return body, notes
    raise NoRows("The file has no data rows.")


def reader_for(options: ReadOptions, rules: Rules | None, unneeded: list[str]) -> Reader:
    before_using_polars()
    return Reader(options, rules, (rules.targets or [*match_names(unneeded, rules.names).values()]) if rules else [])


def typed_table(
    body: Body,
    options: ReadOptions,
    learnt: Rules | None,
    drop: Sequence[str] = (),
    targets: Sequence[str] = (),
    notes: list[str] | None = None,
) -> Table:
    notes = notes or []
    check_cell_sizes(body)
    names = body.cells.columns
    if learnt is None:
        known: dict[str, ColumnRule] = {}
        dropped = {resolve_name(name, names) for name in drop}
        kinds: dict[str, Kind] = {resolve_name(name, names): "category" for name in options.categorical}
        targets = [resolve_name(name, names) for name in targets]
    else:
        found = match_names(learnt.names, names)
        known = {found[rule.name]: rule for rule in learnt.columns if rule.name in found}
        dropped = set(match_names(drop, names).values())
        # A column that training did not use stays text, so that it cannot cause an error.
        kinds = {name: known[name].kind if name in known else "unread" for name in names}
    missing = sorted({*(text.strip().lower() for text in options.missing), *(learnt.missing if learnt else ())})
    kept = [name for name in names if name not in dropped]
    if not kept:
        raise InputError("--drop leaves no columns.")

    _refuse_unsaved_formulas(body, [name for name in kept if kinds.get(name) != "unread"])
    inferred = {name: _inferred(body, name, kinds.get(name), missing) for name in kept}
    failures = {}
    for name in match_names([*dict.fromkeys([*targets, *(learnt.targets if learnt else ())])], kept).values():
        if FAILED not in missing and (has_failed := says_failed(body.column(name))).any():
            others = _inferred(body, name, kinds.get(name), [*missing, FAILED])
            # If the column has only two other values, "failed" is a third class, and does not mark a failed run.
            if others and others.kind == "number" and (learnt or body.column(name).n_unique() > 3):
                inferred[name], failures[known[name].name if name in known else name] = others, has_failed
    converter = Converter(body, [column for column in inferred.values() if column], options, learnt, notes)
    columns, new_rules = {}, {name: ColumnRule(name, "unread") for name in names}
    for name, column in inferred.items():
        values = body.column(name)
        if column:
            values, new_rules[name] = converter.convert(column, known.get(name))
        elif kinds.get(name) != "unread":
            values, new_rules[name] = converter.adopt(name, values, kinds.get(name), known.get(name))
        columns[known[name].name if name in known else name] = values
    result = learnt or Rules([*new_rules.values()], body.dialect, body.header, body.units, missing, [*targets])
    censored = {known[name].name if name in known else name: cells for name, cells in converter.censored.items()}
    measured = match_names([*dict.fromkeys([*targets, *result.targets])], [*columns]).values()
    for name, cells in censored.items():
        rule = "As an input, '<x' is taken as half of x, if x is positive, and any other as x."
        if name in measured:
            columns[name], rule = cells, "Each says only on which side the value lies."
        notes.append(
            f"Column {quoted(name)} has {counted(int(cells.str.contains(LIMIT).sum()), 'limit')} in place of values. "
            f"{rule} --categorical reads the column as categories."
        )
    for name, has_failed in failures.items():
        columns[name] = censored[name] = columns[name].cast(pl.String).set(has_failed, FAILED)
        notes.append(f"Column {quoted(name)} has {counted(int(has_failed.sum()), 'run')} that failed.")
    lines, word = body.lines.to_numpy(), line_word(body.dialect)
    return Table(pl.DataFrame(columns), body.cells, lines, result.to_dict(), notes, censored, word)


def _refuse_unsaved_formulas(body: Body, names: list[str]) -> None:
    for name in names if body.dialect == WORKBOOK else ():
        for row in (body.column(name) == UNSAVED).arg_true():
            raise InputError(
                f"Row {body.lines[row]}, column {quoted(name)} holds a formula whose value was never saved. Open the "
                "file in a spreadsheet program and save it, or leave the column out with --drop."
            )


def _inferred(body: Body, name: str, kind: Kind | None, missing: list[str]) -> TextColumn | None:
    """Infer what a column of text holds. Return None if the column already has a type, or is not to be read."""
    cells = body.column(name)
    if kind is not None and is_categorical(cells):
        cells = cells.cast(pl.String)
    if kind == "unread" or cells.dtype != pl.String:
        return None
    stored = None if body.numbers is None else nameless(body.numbers.get_column(name))
    return infer_column(name, cells, stored, kind, missing)
