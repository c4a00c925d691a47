"""stratagp predict, evaluate and report: the commands that apply a saved model to a table."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer

import stratagp
from stratagp.cli.console import FirstOfEachKind, show, show_table, tell
from stratagp.cli.options import Data, Drop, Json, Level, ModelFile, TableOut, check_level, with_reading_flags
from stratagp.cli.predictions import class_columns, number_columns, with_columns
from stratagp.cli.problem import scan_and_tell, table_files
from stratagp.cli.runtime import start_runtime
from stratagp.common.errors import InputError, NothingToJudge
from stratagp.common.messages import counted
from stratagp.common.names import match_names, resolve_name
from stratagp.encoding.cells import blank_out
from stratagp.encoding.values import number_values
from stratagp.tables import ReadOptions, Table, TableFiles, check_output, output_format, write_tables

_MOST_REPORTED_ROWS = 10_000


def _load(path: Path) -> Any:
    start_runtime(trains=False)
    return stratagp.load(path)


def _tables(model: Any, files: TableFiles) -> Iterator[Table]:
    said = FirstOfEachKind()
    for table in files.tables(model.fitted_.reading_rules):
        for note in table.notes:
            said.tell(f"Note: {note}")
        yield table


def _inputs(model: Any, table: Table, targets: list[str]) -> pl.DataFrame:
    """A model that was fitted on an array takes the columns in order, so the targets must go."""
    return table.frame if hasattr(model, "feature_names_in_") else table.frame.drop(targets)


def _fills_targets(model: Any) -> bool:
    return isinstance(model, stratagp.AutoregressiveGPRegressor)


def _filled(cells: pl.Series, read: pl.Series, mean: np.ndarray, typed: bool) -> pl.Series:
    """A target's column, with the predicted mean in each empty cell."""
    values = number_values(read, cells.name)
    filled = pl.Series(cells.name, np.where(np.isnan(values), mean, values))
    if typed or cells.dtype != pl.String:
        return filled
    return filled.cast(pl.String).zip_with(pl.Series(np.isnan(values)), cells)


def _typed(cells: pl.Series, read: pl.Series | None) -> pl.Series:
    """For a format with types: the column as it was read for the model, or as numbers if that loses nothing."""
    if cells.dtype != pl.String:
        return cells
    if read is not None:
        return read.alias(cells.name)
    text = blank_out(cells)
    for kind in (pl.Int64, pl.Float64):
        numbers = text.cast(kind, strict=False)
        if numbers.null_count() == text.null_count() and not text.str.contains(r"^(0\d|\d{16})").any():
            return numbers
    return cells


def _echoed(model: Any, table: Table, typed: bool) -> list[pl.Series]:
    if not typed:
        return table.cells.get_columns()
    measured = [
        own.name for own in model.fitted_.inputs.columns if own.kind in ("number", "date") and own.name in table.frame
    ]
    read = {own: table.frame[name] for name, own in match_names(measured, table.cells.columns).items()}
    return [_typed(cells, read.get(cells.name)) for cells in table.cells]


def _with_predictions(model: Any, table: Table, drop: list[str], typed: bool, level: float) -> pl.DataFrame:
    dropped = [resolve_name(name, table.cells.columns) for name in drop]
    echoed = [own for own in _echoed(model, table, typed) if own.name not in dropped]
    targets = match_names(model.target_names_, table.frame.columns)
    X = _inputs(model, table, list(targets.values()))
    if hasattr(model, "classes_"):
        return with_columns(echoed, class_columns(model, X))
    known = {name: table.frame[own] for name, own in targets.items()} if _fills_targets(model) else {}
    distribution = model.predict_distribution(X, **({"known": pl.DataFrame(known)} if known else {}))
    added = number_columns(model.target_names_, distribution, level, len(X))
    filled = {
        own: _filled(table.cells[own], known[name], added[f"{name}_mean"], typed)
        for name, own in match_names(list(known), table.cells.columns).items()
    }
    return with_columns([filled.get(own.name, own) for own in echoed], added)


@with_reading_flags
def predict(
    model: ModelFile,
    data: Data,
    reading: ReadOptions,
    out: TableOut = None,
    level: Level = 0.95,
    drop: Drop = None,
) -> None:
    """Predict every row of a table.

    The output has the input's rows and columns, then `TARGET_mean`, `_std`, `_lower` and `_upper`. For classes
    it has `TARGET_predicted` and each class's `TARGET_prob_CLASS`. An autoregressive model also uses the targets
    that the table has, and fills in their empty cells.
    """
    check_level(level)
    check_output(out, model, data)
    typed = output_format(out) in ("parquet", "jsonl")
    fitted, n_rows = _load(model), 0
    # What the target column holds must not matter here, so it is not even read, where the rules allow that.
    unread = fitted.target_names_ if fitted.fitted_.reading_rules and not _fills_targets(fitted) else ()
    files = table_files(data, reading, [*(drop or ()), *unread])

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        for table in _tables(fitted, files):
            n_rows += table.frame.height
            yield _with_predictions(fitted, table, drop or [], typed, level)

    write_tables(frames(), out)
    if out is not None:
        tell(f"Wrote {counted(n_rows, 'row')} to {out}.")


def _assess(fitted: Any, table: Table, most_rows: int | None = None) -> Any:
    try:
        targets = [table.column(name) for name in fitted.target_names_]
    except InputError as error:
        raise InputError(f"Judging a model needs the true values of its target. {error}") from None
    y = table.frame[targets[0]] if len(targets) == 1 else pl.DataFrame([table.frame[name] for name in targets])
    return stratagp.reports.assess(fitted, _inputs(fitted, table, targets), y, most_rows)


@with_reading_flags
def evaluate(model: ModelFile, data: Data, reading: ReadOptions, as_json: Json = False) -> None:
    """Score a model on a table that has the true values, best one that it was not fitted on.

    * `log_likelihood`: the mean log probability of the truth. Higher is better.

    * `rmse`: the typical error. `coverage_90`: the share of values inside their 90% interval, ideally 0.9.

    * `accuracy`: the share of right classes. `ece`: the gap between confidence and accuracy, ideally 0.
    """
    from stratagp.reports.scores import scores_from

    fitted, totals = _load(model), Counter[str]()
    for table in _tables(fitted, table_files(data, reading)):
        with suppress(NothingToJudge):
            assessment = _assess(fitted, table)
            totals.update(assessment.totals() | {"seen": (assessment.share_seen or 0) * len(assessment.rows)})
    if not totals:
        raise NothingToJudge
    scores = scores_from(totals, fitted.target_names_)
    if not np.isfinite(scores["log_likelihood"]):
        raise InputError(
            "A target has probability zero under this model, such as a count that is negative or not whole."
        )
    if totals["seen"] >= 0.5 * totals["rows"]:
        tell("Warning: Most of these rows were in the training table, so the scores flatter the model.")
    if as_json:
        show(json.dumps(scores))
        return
    for name, own in scores.pop("targets", {}).items():
        scores |= {f"{score} of {name}": value for score, value in own.items()}
    show_table([(name, str(value) if isinstance(value, int) else f"{value:.5g}") for name, value in scores.items()])


@with_reading_flags
def report(
    model: ModelFile,
    data: Data,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path("report.html"),
) -> None:
    """Write a page that says whether to trust a model, and shows what it learnt.

    The table needs the true values. The page is one file, and opens offline in any browser.
    """
    check_output(out, model, data)
    fitted = _load(model)
    scan = scan_and_tell(table_files(data, reading), rules=fitted.fitted_.reading_rules)
    assessment = _assess(fitted, scan.table, _MOST_REPORTED_ROWS)
    assessment.n_available = round(assessment.n_available * scan.n_rows / scan.table.frame.height)
    stratagp.reports.write_report(assessment, out, lines=scan.table.lines)
    tell(f"Wrote the report to {out}.")
