"""Reading a training table, and working out its inputs, its targets and whether the task is classification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from stratagp.cli.console import tell
from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import match_names
from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.encoding import as_classes, find_leaks, infer_task
from stratagp.encoding.values import measured_values
from stratagp.tables import ReadOptions, Scan, TableFiles


def table_files(source: str, reading: ReadOptions, drop: Sequence[str] | None = None) -> TableFiles:
    return TableFiles(source, drop=drop or (), **vars(reading))


def scan_and_tell(files: TableFiles, **arguments: Any) -> Scan:
    """Scan the files, and print the reader's notes to standard error."""
    scan = files.scan(**arguments)
    for note in scan.table.notes:
        tell(f"Note: {note}")
    if scan.n_rows > scan.table.frame.height:
        tell(f"Note: There are {scan.n_rows:,} rows. Column types come from a random {scan.table.frame.height:,}.")
    return scan


@dataclass(frozen=True)
class Problem:
    """A training table, split into inputs and targets, with the names of its columns that have special roles."""

    scan: Scan
    X: pl.DataFrame
    y: pl.DataFrame
    classifies: bool
    group: str | None = None  # The columns `group`, `fidelity` and `event` are not in X, but `time` is.
    time: str | None = None
    fidelity: str | None = None
    event: str | None = None

    @property
    def row_labels(self) -> dict[str, str]:
        """The arguments of `fit` that name a column, such as `groups`, with each column's title."""
        names = {"groups": self.group, "time": self.time, "fidelity": self.fidelity, "event": self.event}
        return {argument: name for argument, name in names.items() if name is not None}

    @classmethod
    def read(
        cls,
        source: str,
        reading: ReadOptions,
        targets: Sequence[str],
        drop: Sequence[str] | None,
        task: str | None,
        processes: ProcessGroup = ALONE,
        group: str | None = None,
        time: str | None = None,
        fidelity: str | None = None,
        event: str | None = None,
        knowledge: Mapping[str, Any] = {},
    ) -> "Problem":
        """Read the table and check the flags against it. Print the task, and warn of inputs that leak the target."""
        scan = scan_and_tell(table_files(source, reading, drop), targets=targets, processes=processes)
        table = scan.table
        if both := match_names(targets, list(drop or ())):
            raise InputError(f"{quoted(next(iter(both)))} is given both as --target and as --drop.")
        names = list(dict.fromkeys(map(table.column, targets)))
        group, time, fidelity, event = (name and table.column(name) for name in (group, time, fidelity, event))
        for name in set(names) & {group, time, fidelity, event}:
            raise InputError(
                f"{quoted(name)} is the target, so it cannot be --group, --time, --fidelity or --event too."
            )
        X = pl.DataFrame({each.name: each for each in table.frame if each.name not in (*names, group, fidelity, event)})
        y = pl.DataFrame({name: table.frame[name] for name in names})
        if not X.width:
            raise InputError("The table has no input columns besides the target. Is its --separator right?")
        flags = [f"--{flag}" for flag in ("exposure", "trials") if flag in knowledge] + ["--event"] * bool(event)
        if flags and task == "classification":
            raise InputError(f"{flags[0]} is for a numeric target, not for classes.")
        if flags:
            tell(f"Task: regression, because of {flags[0]}.")
        elif task is None:
            tasks = [infer_task(column) for column in y]
            # With several targets the task is regression, even if one of them has only two values.
            task = tasks[0][0] if y.width == 1 else "regression"
            other = "regression" if task == "classification" else "classification"
            tell(
                f"Task: {task}, because {tasks[0][1]}. --task {other} overrides this."
                if y.width == 1
                else f"Task: regression of {y.width} targets."
            )
        else:
            tell(f"Task: {task}, as asked.")
        if y.width > 1 and (
            task == "classification"
            or not all(column.dtype.is_numeric() or column.name in table.censored for column in y)
        ):
            raise InputError("Several targets must all be numbers. Fit one model for each column of classes.")
        for name in names:
            values = y[name] if name not in table.censored else pl.Series(name, measured_values(y[name], name)[0])
            for leak in find_leaks(X.hstack([values]), name):
                tell(f"Warning: {leak}")
        if (classifies := task == "classification") and fidelity:
            raise InputError("--fidelity is for a numeric target, not for classes.")
        y = as_classes(y.to_series()).to_frame() if classifies else y
        return cls(scan, X, y, classifies, group, time, fidelity, event)
