"""Helpers for the commands that apply a saved model to a table, such as predict, evaluate and report."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl
import typer

import stratagp
from stratagp.cli.console import FirstOfEachKind
from stratagp.cli.options import read_number
from stratagp.cli.runtime import start_runtime
from stratagp.common.archive import rows_path
from stratagp.common.errors import DataWarning, InputError
from stratagp.common.messages import quoted
from stratagp.common.names import match_names
from stratagp.predictions.tables import inputs_for
from stratagp.tables import Table, TableFiles, check_output

if TYPE_CHECKING:
    from stratagp.estimators.base import GPEstimator
    from stratagp.fitted import FittedModel
    from stratagp.fitted.opening import SavedModel
    from stratagp.reports import Assessment

TrueValues = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The true values, if not under the target's name. One for each target."),
]
Cost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CLASS=N",
        help="What missing this class costs, where others cost 1. The class of least expected cost is then predicted.",
    ),
]


def check_model_output(out: Path | None, *inputs: str | Path) -> None:
    """Check that both the model file and its rows file can be written without overwriting an input."""
    for path in (out, rows_path(out)) if out else ():
        check_output(path, *inputs)


def load_estimator(path: Path) -> "GPEstimator":
    """Open a model as an estimator, without its training rows."""
    start_runtime(trains=False)
    return stratagp.load(path, rows=False)


def load_model(path: Path, rows: bool = False) -> "SavedModel":
    """Open a model without its estimator, since importing scikit-learn takes longer than most commands do."""
    start_runtime(trains=False)
    from stratagp.fitted.opening import open_model

    return open_model(path, rows)


def costs_by_class(texts: Sequence[str] | None) -> dict[str, float] | None:
    """Read each CLASS=N of --cost. A class's name may hold "=" too."""
    costs: dict[str, float] = {}
    for text in texts or ():
        label, _, cost = text.rpartition("=")
        if not label:
            raise InputError(f"--cost needs CLASS=N, such as bad=10, not {quoted(text)}.")
        if label in costs:
            raise InputError(f"The class {quoted(label)} has more than one --cost.")
        costs[label] = read_number(cost, "--cost")
    return costs or None


def tables_for(fitted: "FittedModel", files: TableFiles, marks_bad_rows: bool = False) -> Iterator[Table]:
    """Read the files piece by piece with the model's reading rules, and print each kind of note only a few times."""
    said = FirstOfEachKind()
    for table in files.tables(fitted.reading_rules, marks_bad_rows):
        for note in table.notes:
            said.tell(f"Note: {note}")
        yield table


def event_column(fitted: "FittedModel", table: Table, given: str | None) -> str | None:
    """Return the title of the column that marks failures: the given one, or that of the fit. Other models have none."""
    if not hasattr(fitted.targets, "event_column") and given is None:
        return None
    try:
        return table.column(given or getattr(fitted.targets, "event_column", None) or "event")
    except InputError as error:
        raise InputError(f"Lifetimes need the column that says which units failed, as --event. {error}") from None


def assess_table(
    model: "SavedModel",
    table: Table,
    targets: Sequence[str] | None,
    event: str | None,
    costs: Sequence[str] | None,
    most_rows: int | None = None,
) -> "Assessment":
    """Assess the estimator on a table, whose true values are in the columns `targets` or under the targets' names."""
    from stratagp.reports.assessment import assess_saved

    fitted = model.fitted
    try:
        names = list(dict.fromkeys(map(table.column, targets or fitted.targets.names)))
        # A target without a name is called y, which may also be the name of an input.
        for name in match_names(names, fitted.inputs.names) if fitted.inputs.named and not targets else ():
            raise InputError(f"{quoted(name)} is one of the model's inputs.")
    except InputError as error:
        raise InputError(f"Judging a model needs the true values, whose column --target can name. {error}") from None
    if (kept := model.rows.coreset) and kept.fidelity is not None and np.ptp(kept.fidelity):
        message = "Every row is judged as a run of the highest fidelity, so leave out the cheaper runs."
        warnings.warn(message, DataWarning, stacklevel=2)
    y = table.target(names[0]) if len(names) == 1 else pl.DataFrame([table.target(name) for name in names])
    event = event_column(fitted, table, event)
    X = inputs_for(fitted, table, [*names, event or ""])
    with table.naming_rows():
        return assess_saved(model, X, y, most_rows, event and table.frame[event], costs_by_class(costs))
