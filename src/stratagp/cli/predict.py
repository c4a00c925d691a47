"""stratagp predict"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
import polars as pl
import typer
from jaxtyping import Float

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.options import Data, Drop, Level, ModelFile, TableOut, with_reading_flags
from stratagp.cli.predictions import (
    Specification,
    class_columns,
    contribution_columns,
    number_columns,
    read_specification,
    with_columns,
)
from stratagp.cli.problem import table_files
from stratagp.cli.saved_model import inputs_for, load_estimator, tables_for
from stratagp.common.archive import rows_path
from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.common.messages import counted
from stratagp.common.names import match_names, resolve_name
from stratagp.encoding.cells import blank_out
from stratagp.encoding.values import measured_values
from stratagp.tables import ReadOptions, Table, check_output, output_format, write_tables
from stratagp.tables.rules import Rules

if TYPE_CHECKING:
    from stratagp.fitted import FittedModel
    from stratagp.fitted.contributions import Explainer


def _fills_targets(fitted: "FittedModel") -> bool:
    return isinstance(fitted.model, stratagp.models.AutoregressiveGP)


def _unneeded(fitted: "FittedModel") -> list[str]:
    """What the targets, weights and groups hold must not matter here, so they are not even read."""
    if fitted.reading_rules is None:
        return []
    needed = (*fitted.inputs.names, *(fitted.targets.names if _fills_targets(fitted) else ()))
    return [name for name in Rules.from_dict(fitted.reading_rules).names if name not in needed]


def _filled(cells: pl.Series, read: pl.Series, mean: Float[np.ndarray, " rows"], typed: bool) -> pl.Series:
    """A target's column, with the predicted mean in each empty cell."""
    values = measured_values(read, cells.name)[0]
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


def _echoed(fitted: "FittedModel", table: Table, typed: bool) -> list[pl.Series]:
    if not typed:
        return table.cells.get_columns()
    measured = [column.name for column in fitted.inputs.columns if column.kind not in ("category", "left out")]
    written = match_names([name for name in measured if name in table.frame], table.cells.columns)
    read = {title: table.frame[name] for name, title in written.items()}
    return [_typed(cells, read.get(cells.name)) for cells in table.cells]


class _Asked(NamedTuple):
    level: float
    specification: Specification | None
    novelty: bool
    explainer: "Explainer | None"
    set_level: float | None


def _with_predictions(fitted: "FittedModel", table: Table, drop: list[str], typed: bool, asked: _Asked) -> pl.DataFrame:
    from stratagp.encoding.targets import Labels  # It imports SciPy, which --help should not wait for.

    dropped = [resolve_name(name, table.cells.columns) for name in drop]
    echoed = [cells for cells in _echoed(fitted, table, typed) if cells.name not in dropped]
    targets = match_names(fitted.targets.names, table.frame.columns)
    x = fitted.encode(inputs_for(fitted, table, list(targets.values())))
    extra = {"novelty": pl.Series(fitted.novelty(x))} if asked.novelty else {}
    if asked.explainer:
        extra |= contribution_columns(fitted, asked.explainer, x, isinstance(fitted.targets, Labels))
    if isinstance(fitted.targets, Labels):
        return with_columns(echoed, class_columns(fitted, x, asked.set_level) | extra)
    known = {name: table.frame[title] for name, title in targets.items()} if _fills_targets(fitted) else {}
    distribution = fitted.distribution(x, known=pl.DataFrame(known) if known else None)
    added = number_columns(fitted.targets.names, distribution, asked.level, len(x))
    if fitted.failures:
        added["failure_probability"] = pl.Series(fitted.chance_of_failure(x))
    if asked.specification is not None:
        added["spec_probability"] = pl.Series(distribution.chance_between(*asked.specification))
    filled = {
        title: _filled(table.cells[title], known[name], added[f"{name}_mean"].to_numpy(), typed)
        for name, title in match_names(list(known), table.cells.columns).items()
    }
    return with_columns([filled.get(cells.name, cells) for cells in echoed], added | extra)


@with_reading_flags
def predict(
    model: ModelFile,
    data: Data,
    reading: ReadOptions,
    out: TableOut = None,
    level: Level = 0.95,
    drop: Drop = None,
    spec: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TARGET=LOW:HIGH",
            help="Add `spec_probability`, the chance of lying in this range. Repeat it for several targets at once.",
        ),
    ] = None,
    set_level: Annotated[
        float | None,
        typer.Option(
            "--set", metavar="LEVEL", help="Add `TARGET_set_CLASS`: sets that hold the true class this often."
        ),
    ] = None,
    novelty: Annotated[
        bool, typer.Option("--novelty", help="Add `novelty`: the share of training rows that are more familiar.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add `TARGET_average`, and each input's part, `TARGET_from_INPUT`.")
    ] = False,
) -> None:
    """Predict every row of a table.

    The output has the input's rows and columns, then `TARGET_mean`, `_std`, `_lower` and `_upper`. For classes
    it has `TARGET_predicted` and each class's `TARGET_prob_CLASS`. An autoregressive model also uses the targets
    that the table has, and fills in their empty cells.
    """
    check_level("--level", level)
    check_output(out, model, rows_path(model), data)
    typed = output_format(out) in ("parquet", "jsonl")
    fitted, n_rows = load_estimator(model).fitted_, 0
    from stratagp.fitted.contributions import Explainer

    if set_level is not None:
        check_level("--set", set_level)
        if not hasattr(fitted.targets, "classes"):
            raise InputError("--set is for classes. A number has the interval of --level.")
    asked = _Asked(
        level, read_specification(spec or [], fitted), novelty, Explainer(fitted) if explain else None, set_level
    )
    files = table_files(data, reading, [*(drop or ()), *_unneeded(fitted)])

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        for table in tables_for(fitted, files):
            n_rows += table.frame.height
            yield _with_predictions(fitted, table, drop or [], typed, asked)

    write_tables(frames(), out)
    if out is not None:
        tell(f"Wrote {counted(n_rows, 'row')} to {out}.")
