"""stratagp inspect"""

import warnings
from typing import Annotated

import typer

from stratagp.cli.console import show, show_table
from stratagp.cli.options import Data, Drop, Task, with_reading_flags
from stratagp.cli.problem import Problem, scan_and_tell, table_files
from stratagp.common.errors import DataWarning
from stratagp.common.messages import counted
from stratagp.encoding import InputEncoder
from stratagp.tables import ReadOptions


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
    for name in problem.y.columns if problem else ():
        described[name] = f"target; {described[name]}"
    show(f"{counted(scan.n_rows, 'row')}, {counted(table.cells.width, 'column')}")
    show_table(
        [
            ("column", "understood as"),
            *((name, described.get(name, "dropped")) for name in table.cells.columns),
        ]
    )
