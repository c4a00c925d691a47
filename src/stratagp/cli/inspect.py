"""The command `stratagp inspect`, which shows how a table's columns are understood."""

import warnings
from typing import Annotated

import polars as pl
import typer

from stratagp.cli.console import show, show_table, tell
from stratagp.cli.options import Data, Drop, Task, with_reading_flags
from stratagp.cli.problem import Problem, scan_and_tell, table_files
from stratagp.common.errors import DataWarning
from stratagp.common.messages import counted
from stratagp.encoding import InputEncoder
from stratagp.tables import ReadOptions


def _repeats(X: pl.DataFrame, problem: Problem | None) -> str:
    # These import SciPy, which --help should not wait for.
    from stratagp.encoding.repeats import describe_repeats, find_repeats
    from stratagp.encoding.target_columns import read_numbers

    y = read_numbers(problem.y, len(X))[1].values if problem and not problem.classifies else None
    return describe_repeats(find_repeats(InputEncoder.fit(X).transform(X), y))


@with_reading_flags
def inspect(
    data: Data,
    reading: ReadOptions,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also show the task, and check for columns that give this one away."),
    ] = None,
    drop: Drop = None,
    task: Task = None,
) -> None:
    """Show how each column of a table is understood."""
    problem = Problem.read(data, reading, target, drop, task) if target else None
    scan = problem.scan if problem else scan_and_tell(table_files(data, reading, drop))
    table = scan.table
    with warnings.catch_warnings(category=DataWarning, action="ignore"):
        described = {column.name: column.describe() for column in InputEncoder.fit(table.frame).columns}
        if repeats := _repeats(problem.X if problem else table.frame, problem):
            tell(f"Note: {repeats}")
    for name in problem.y.columns if problem else ():
        described[name] = f"target; {'numbers and limits' if name in table.censored else described[name]}"
    show(f"{counted(scan.n_rows, 'row')}, {counted(table.cells.width, 'column')}")
    show_table([("column", "understood as"), *((name, described.get(name, "dropped")) for name in table.cells.columns)])
