"""Reading the table of experiments for `stratagp suggest`, with the goals and limits that the flags give."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from jaxtyping import Bool

from stratagp.cli.console import tell
from stratagp.cli.options import read_assignments
from stratagp.cli.spelling import Spelling, is_numeric
from stratagp.common.errors import InputError, NoRows
from stratagp.common.goals import goal_word
from stratagp.common.messages import counted
from stratagp.common.names import fold, match_names, name_words
from stratagp.common.stored_values import Contents
from stratagp.encoding.cells import FAILED, TRUTHS, as_labels, blank_out, nameless, says_failed
from stratagp.encoding.values import measured_values
from stratagp.predictions.columns import PARTS
from stratagp.tables import ReadOptions, Table, read_table
from stratagp.tables.rules import ColumnRule, Rules

if TYPE_CHECKING:
    from stratagp.decisions.outcomes import Outcome

CHANCES = ("limits_probability", "failure_probability")
_ID_TITLE = re.compile(r"\b(id|run|sample|exp(t|eriment)?|batch|lot|name|code|no|nr|number|ref|eln|notebook)\b")
_MOST_ID_CHARACTERS = 30


def read_and_tell(source: str, reading: ReadOptions, **arguments: Any) -> Table:
    """Read a table, and print the reader's notes to standard error."""
    table = read_table(source, reading, **arguments)
    for note in table.notes:
        tell(f"Note: {note}")
    return table


def _with_failures(reading: ReadOptions) -> ReadOptions:
    """Return the options with "failed" added to the words that mark a missing value."""
    return replace(reading, missing=(*reading.missing, FAILED))


def _bare_header(source: str | None, reading: ReadOptions) -> list[str]:
    """Return the column titles of a file that has no runs yet, or an empty list if it cannot be read."""
    with suppress(InputError):
        cells = read_table(source, replace(reading, header=False)).cells.row(0) if source not in (None, "-") else ()
        return [str(cell).strip() for cell in cells if cell]
    return []


@dataclass(frozen=True)
class Experiments:
    """The runs so far, split into inputs and results, with the goals and limits for those results.

    A row with no result is still running, unless it says "failed".
    """

    table: Table | None  # None until there is a run.
    header: list[str]  # The titles of all of the table's columns.
    inputs: pl.DataFrame
    results: pl.DataFrame  # The targets, followed by any other columns that have a limit.
    failed: Bool[np.ndarray, " rows"]
    goals: dict[str, str | float]
    limits: dict[str, tuple[float | None, float | None] | str]
    spelling: Spelling

    @classmethod
    def read(
        cls,
        source: str | None,
        reading: ReadOptions,
        targets: Sequence[str],
        goals: Sequence[str],
        limits: Sequence[str],
        drop: Sequence[str],
    ) -> "Experiments":
        """Read the runs from `source`, which may be None or have no rows, and parse the flags on their results."""
        if len(targets) != len(goals) or not targets:
            raise InputError(f"Each --target needs its own --goal, but there are {len(targets)} and {len(goals)}.")
        ranges, table = read_assignments(limits, "--limit"), None
        names, labels = [*targets, *ranges], [n for n, text in ranges.items() if not (":" in text or is_numeric(text))]
        with suppress(NoRows):
            reading = replace(reading, categorical=(*reading.categorical, *labels))
            table = read_and_tell(source, _with_failures(reading), drop=drop, targets=names) if source else None
        if table:
            header, titles, spelling = table.cells.columns, {n: table.column(n) for n in names}, Spelling.of(table)
            cells = {title: as_labels(nameless(table.cells[title])) for title in titles.values()}
            failed = np.any([(own.str.to_lowercase() == FAILED).fill_null(False) for own in cells.values()], axis=0)
            words = {titles[name]: blank_out(cells[titles[name]], [*map(fold, reading.missing)]) for name in labels}
            frame = pl.DataFrame({column.name: words.get(column.name, column) for column in table.frame})
        else:
            header = _bare_header(source, replace(reading, categorical=()))
            spelling = Spelling()
            failed = np.zeros(0, bool)
            titles = {name: name for name in names} | match_names(names, header)
            frame = pl.DataFrame(schema=dict.fromkeys(titles.values(), pl.Float64))
        for flag, given in {"--target": targets, "--limit": ranges}.items():
            if len({titles[name] for name in given}) < len(given):
                raise InputError(f"A column is given twice as {flag}.")
        # Rows that were copied from a sheet of suggestions still have its predictions, which are not inputs.
        no_inputs = {*titles.values(), *CHANCES, *(f"{title}_{part}" for title in titles.values() for part in PARTS)}
        return cls(
            table,
            header,
            pl.DataFrame([column for column in frame if column.name not in no_inputs]),
            pl.DataFrame({title: frame[title] for title in titles.values()}),
            failed,
            {
                titles[name]: goal_word(goal) or spelling.number(name, goal, "--goal", "minimize, maximize, learn or ")
                for name, goal in zip(targets, goals, strict=True)
            },
            {titles[n]: text if n in labels else spelling.ends(n, text, "--limit") for n, text in ranges.items()},
            spelling,
        )

    @property
    def row_names(self) -> list[str]:
        """A name for each run: its row number in the file, after its ID if an ignored column holds one."""
        if self.table is None:
            return []
        ignored = [as_labels(nameless(c)).alias(c.name) for c in self.table.cells if c.name not in self.table.frame]
        for cells in sorted(ignored, key=lambda cells: not _ID_TITLE.search(name_words(cells.name))):
            ids = nameless(cells).drop_nulls()
            # If the title does not say that this is an ID, it is recognised by its mix of letters and digits.
            is_code = ids.str.contains(r"^\S*\p{L}\S*\d\S*$").all()
            is_named = _ID_TITLE.search(name_words(cells.name)) and (ids.str.len_chars() <= _MOST_ID_CHARACTERS).all()
            if (is_named or is_code) and 2 * ids.n_unique() > len(cells):
                pairs = zip(cells, self.table.lines, strict=True)
                return [f"{own} (row {line})" if own else f"row {line}" for own, line in pairs]
        return [f"row {line}" for line in self.table.lines]

    def with_labels(self, names: Sequence[str]) -> "Experiments":
        """Restore the named inputs to their text, where the reader parsed them as quantities or as true and false."""
        written = {
            column.name: as_labels(nameless(self.table.cells[column.name]))
            for column in self.inputs
            if self.table and column.name in names
            if self.spelling.units.get(column.name) or column.dtype == pl.Boolean
        }
        return replace(self, inputs=pl.DataFrame({c.name: written.get(c.name, c) for c in self.inputs}))

    @property
    def reading_rules(self) -> Contents | None:
        """The rules that make a later table's inputs be read as these were."""
        if self.table is None:
            return None
        rules, texts = Rules.from_dict(self.table.rules), [c.name for c in self.inputs if c.dtype == pl.String]
        columns = [
            ColumnRule(rule.name, "category") if rule.name in texts and rule.kind in ("number", "boolean") else rule
            for rule in rules.columns
        ]
        return replace(rules, columns=columns).to_dict()

    def is_in_words(self, column: pl.Series) -> bool:
        """Return whether a column of results holds words that pass or fail, such as "yes" and "no"."""
        words = as_labels(column).drop_nulls().unique() if column.dtype == pl.String else ()
        return isinstance(self.limits.get(column.name), str) or (len(words) > 0 and {*map(fold, words)} <= {*TRUTHS})

    def ranges(self, given: Sequence[str]) -> dict[str, tuple[float | None, float | None]]:
        """Parse --result-range. A column of percentages gets 0 to 100% by default, if its results lie within that."""
        texts, values = read_assignments(given, "--result-range"), self.spelling.values
        shares = [name for name in self.results.columns if name in values and self.spelling.units[name] == "%"]
        inferred = {name: (0.0, 1.0) for name in shares if values[name].min() >= 0 and values[name].max() <= 1}
        return inferred | {name: self.spelling.ends(name, text, "--result-range") for name, text in texts.items()}

    def values(self, outcomes: Sequence["Outcome"]) -> list[dict[str, Any] | None]:
        """Return each row's results in the form that `Optimizer.tell` takes, or None for a row that is still running.

        It also prints how many runs are finished, pending and failed.
        """
        # Imported here because it loads SciPy, which would slow --help.
        from stratagp.decisions.outcomes import Failure

        columns, results = dict[str, list[Any]](), []
        for outcome in outcomes:
            if self.is_in_words(column := self.results[outcome.name]):
                cells = column.to_list()
            else:
                values, sides = measured_values(column, column.name)
                cells = [f"{' ><'[int(s)]}{v}" if s else v for v, s in zip(values, sides, strict=True)]
            for row in says_failed(self.table.cells[column.name]).arg_true() if self.table else ():
                cells[row] = FAILED
            columns[column.name] = cells
            results.append([self._number(outcome, cell, row) for row, cell in enumerate(cells)])
        has_failed = np.array(
            [any(isinstance(cell, Failure) for cell in row) for row in zip(*results, strict=True)], bool
        )
        is_over = has_failed | ~np.isnan(results).all(axis=0)
        n_results, n_pending = int(np.sum(is_over & ~has_failed)), np.sum(~is_over)
        tell(f"{counted(n_results, 'result')}, {n_pending} pending and {has_failed.sum()} failed.")
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return [row if has_ended else None for row, has_ended in zip(rows, is_over, strict=True)]

    def _number(self, outcome: "Outcome", cell: Any, row: int) -> float:
        """Convert a result to a number, and name its row in any error."""
        try:
            return outcome.number(cell)
        except InputError as error:
            raise InputError(f"In {self.row_names[row]} of the runs: {error}") from None
