"""From a file and the user's flags to inputs, targets and a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from stratagp.cli.console import tell
from stratagp.core.errors import InputError
from stratagp.tables import ReadOptions, Table, find_leaks, infer_task, read_table
from stratagp.tables.cells import as_labels
from stratagp.tables.names import match_names
from stratagp.tables.wording import quoted


def read_and_tell(source: str, reading: ReadOptions, **arguments: Any) -> Table:
    table = read_table(source, reading, **arguments)
    for note in table.notes:
        tell(f"Note: {note}")
    return table


def _as_classes(target: pl.Series) -> pl.Series:
    """Whole numbers stay numbers, so that they sort as such. Other values become text."""
    if target.dtype.is_float():
        values = target.fill_nan(None)
        return values.cast(pl.Int64) if ((values % 1 == 0) & (values.abs() < 2**53)).all() else as_labels(values)
    return target if target.dtype.is_integer() or target.dtype == pl.Boolean else as_labels(target)


@dataclass(frozen=True)
class Problem:
    table: Table
    X: pl.DataFrame
    y: pl.DataFrame
    classifies: bool

    @classmethod
    def read(
        cls,
        source: str,
        reading: ReadOptions,
        targets: Sequence[str],
        drop: Sequence[str] | None,
        task: str | None,
    ) -> "Problem":
        """Also announces the task, and warns of columns that give the target away."""
        table = read_and_tell(source, reading, drop=drop or (), targets=targets)
        if both := match_names(targets, list(drop or ())):
            raise InputError(f"{quoted(next(iter(both)))} is given both as --target and as --drop.")
        names = list(dict.fromkeys(map(table.column, targets)))
        X, y = table.frame.drop(names), pl.DataFrame([table.frame[name] for name in names])
        if not X.width:
            raise InputError("The table has no input columns besides the target. Is its --separator right?")
        if task is None:
            tasks = [infer_task(column) for column in y]
            # Among several targets, a number with two values is taken as a number.
            task = tasks[0][0] if y.width == 1 else "regression"
            other = "regression" if task == "classification" else "classification"
            tell(
                f"Task: {task}, because {tasks[0][1]}. --task {other} overrides this."
                if y.width == 1
                else f"Task: regression of {y.width} targets."
            )
        else:
            tell(f"Task: {task}, as asked.")
        if y.width > 1 and (task == "classification" or not all(kind.is_numeric() for kind in y.dtypes)):
            raise InputError("Several targets must all be numbers. Fit one model for each column of classes.")
        for name in names:
            for leak in find_leaks(X.with_columns(y[name]), name):
                tell(f"Warning: {leak}")
        classifies = task == "classification"
        return cls(table, X, _as_classes(y.to_series()).alias(names[0]).to_frame() if classifies else y, classifies)

    @property
    def target(self) -> pl.Series | pl.DataFrame:
        return self.y.to_series() if self.y.width == 1 else self.y
