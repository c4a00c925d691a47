"""Reading a file into a typed table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Shaped

from stratagp.common.errors import InputError
from stratagp.common.names import match_names, resolve_name
from stratagp.encoding.cells import nameless
from stratagp.encoding.values import is_categorical
from stratagp.tables.conversion import Converter, check_cell_sizes
from stratagp.tables.delimited import split_text
from stratagp.tables.drafts import Draft, draft_column
from stratagp.tables.grid import Body
from stratagp.tables.layout import find_body
from stratagp.tables.options import ReadOptions
from stratagp.tables.parquet import read_parquet
from stratagp.tables.rules import ColumnRule, Rules
from stratagp.tables.sources import decode, read_bytes
from stratagp.tables.workbooks import SIGNATURES, read_sheet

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
    rules: dict[str, Any]
    notes: list[str]

    def column(self, name: str) -> str:
        """The name in `frame` that a user meant, or an InputError that suggests the nearest."""
        return resolve_name(name, self.frame.columns)


def read_table(
    source: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    rules: dict[str, Any] | None = None,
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
    notes: list[str] = []
    body = _read_body(source, options, learnt, optional_columns(learnt, [*targets, *drop]), notes)
    return typed_table(body, options, learnt, drop, targets, notes)


def optional_columns(rules: Rules | None, unneeded: list[str]) -> list[str]:
    """The columns that a file with no header may leave out."""
    return (rules.targets or [*match_names(unneeded, rules.names).values()]) if rules else []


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
        kinds: dict[str, str] = {resolve_name(name, names): "category" for name in options.categorical}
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

    drafts = {name: _draft(body, name, kinds.get(name), missing) for name in kept}
    converter = Converter(body, [draft for draft in drafts.values() if draft], options, learnt, notes)
    columns, new_rules = {}, {name: ColumnRule(name, "unread") for name in names}
    for name, draft in drafts.items():
        values = body.column(name)
        if draft:
            values, new_rules[name] = converter.convert(draft, known.get(name))
        elif kinds.get(name) != "unread":
            values, new_rules[name] = converter.adopt(name, values, kinds.get(name))
        columns[known[name].name if name in known else name] = values
    result = learnt or Rules([*new_rules.values()], body.dialect, body.header, body.units, missing, [*targets])
    return Table(pl.DataFrame(columns), body.cells, body.lines.to_numpy(), result.to_dict(), notes)


def _read_body(
    source: str | os.PathLike[str],
    options: ReadOptions,
    rules: Rules | None,
    optional: list[str],
    notes: list[str],
) -> Body:
    data = read_bytes(source)
    if data.startswith(b"PAR1\x15") or data[:4] == data[-4:] == b"PAR1":
        return read_parquet(data)
    if data.startswith(SIGNATURES):
        grid = read_sheet(data, options, rules, notes)
    else:
        grid = split_text(decode(data, options.encoding, notes), options, rules, notes)
    return find_body(grid, options, rules, optional, notes)


def _draft(body: Body, name: str, kind: str | None, missing: list[str]) -> Draft | None:
    """None for a column that is not to be read from text."""
    cells = body.column(name)
    if kind is not None and is_categorical(cells):
        cells = cells.cast(pl.String)
    if kind == "unread" or cells.dtype != pl.String:
        return None
    stored = None if body.numbers is None else nameless(body.numbers.get_column(name))
    return draft_column(name, cells, stored, kind, missing)
