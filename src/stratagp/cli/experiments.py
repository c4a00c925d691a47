"""A table of experiments, and what the flags of `suggest` want of their results."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool

from stratagp.cli.console import tell
from stratagp.cli.options import read_assignments, read_number, read_range
from stratagp.common.errors import InputError, NoRows
from stratagp.common.messages import counted
from stratagp.encoding.cells import as_labels, nameless
from stratagp.encoding.values import measured_values
from stratagp.tables import ReadOptions, Table, read_table

FAILED = "failed"
_GOALS = ("minimize", "maximize", "learn")


def read_and_tell(source: str, reading: ReadOptions, **arguments: Any) -> Table:
    table = read_table(source, reading, **arguments)
    for note in table.notes:
        tell(f"Note: {note}")
    return table


def _read_any_runs(source: str | None, reading: ReadOptions, drop: Sequence[str], targets: list[str]) -> Table | None:
    with suppress(NoRows):
        reading = replace(reading, missing=(*reading.missing, FAILED))
        return None if source is None else read_and_tell(source, reading, drop=drop, targets=targets)
    return None


@dataclass(frozen=True)
class Experiments:
    """A row with no result is still running, unless it says "failed"."""

    inputs: pl.DataFrame
    results: pl.DataFrame  # the targets, and then any other columns with a limit
    failed: Bool[np.ndarray, " rows"]
    goals: dict[str, str | float]
    limits: dict[str, tuple[float | None, float | None]]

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
        if len(targets) != len(goals):
            raise InputError(f"Each --target needs its own --goal, but they number {len(targets)} and {len(goals)}.")
        ranges = {name: read_range(text, "--limit") for name, text in read_assignments(limits, "--limit").items()}
        wanted = [
            goal if goal in _GOALS else read_number(goal, "--goal", "minimize, maximize, learn or ") for goal in goals
        ]
        titles = {name: name for name in (*targets, *ranges)}
        frame, failed = pl.DataFrame(schema=dict.fromkeys(titles, pl.Float64)), np.zeros(0, bool)
        if table := _read_any_runs(source, reading, drop, [*titles]):
            frame, titles = table.frame, {name: table.column(name) for name in titles}
            cells = (as_labels(nameless(table.cells[title])).str.to_lowercase() for title in titles.values())
            failed = np.any([(column == FAILED).fill_null(False) for column in cells], axis=0)
        for flag, names in {"--target": targets, "--limit": ranges}.items():
            if len({titles[name] for name in names}) < len(names):
                raise InputError(f"A column is given twice as {flag}.")
        return cls(
            pl.DataFrame([column for column in frame if column.name not in titles.values()]),
            pl.DataFrame({title: frame[title] for title in titles.values()}),
            failed,
            {titles[name]: goal for name, goal in zip(targets, wanted, strict=True)},
            {titles[name]: ends for name, ends in ranges.items()},
        )

    def values(self) -> list[dict[str, float | str] | None]:
        """Each row's results as `tell` takes them, and None for a row that is still running."""
        columns, has_result = {}, np.zeros(len(self.failed), bool)
        for column in self.results:
            values, sides = measured_values(column, column.name)
            columns[column.name] = [f"{' ><'[int(s)]}{v}" if s else v for v, s in zip(values, sides, strict=True)]
            has_result |= ~np.isnan(values)
        n_failed, n_pending = (np.sum(~has_result & rows) for rows in (self.failed, ~self.failed))
        tell(f"{counted(int(has_result.sum()), 'result')}, {n_pending} pending and {n_failed} failed.")
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return [row if is_over else None for row, is_over in zip(rows, has_result | self.failed, strict=True)]
