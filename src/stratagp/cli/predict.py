"""The command `stratagp predict`, which adds a saved model's predictions to a table."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl
import typer

from stratagp.cli.console import tell
from stratagp.cli.options import Data, Drop, Level, ModelFile, TableOut, read_range, with_reading_flags
from stratagp.cli.problem import table_files
from stratagp.cli.saved_model import Cost, costs_by_class, load_model, tables_for
from stratagp.common.archive import rows_path
from stratagp.common.checks import check_level
from stratagp.common.errors import BadCells, InputError
from stratagp.common.messages import counted, quoted
from stratagp.common.names import resolve_name
from stratagp.predictions.columns import ClassChoices, Specification
from stratagp.predictions.tables import (
    SKIP_REASON,
    Asked,
    encode_table,
    unneeded_columns,
    with_predictions,
    with_predictions_of_good_rows,
)
from stratagp.tables import ReadOptions, check_output, output_format, write_tables

if TYPE_CHECKING:
    from stratagp.fitted import FittedModel

_USUAL_SET_LEVEL = 0.9


def read_specification(texts: Sequence[str], fitted: "FittedModel") -> Specification | None:
    """Parse each TARGET=LOW:HIGH of --spec. If none is given, return a saved study's own limits, if any."""
    from stratagp.encoding.targets import Labels  # Imported here because it loads SciPy, which would slow --help.

    if not texts:
        return fitted.study.specification(fitted.targets.names) if fitted.study else None
    if isinstance(fitted.targets, Labels):
        raise InputError("--spec is for numeric targets. A classifier's output has each class's probability.")
    names = fitted.targets.names
    limits = np.tile([[-np.inf], [np.inf]], len(names))
    for text in texts:
        name, _, ends = text.rpartition("=")
        if not name:
            raise InputError(f"--spec needs TARGET=LOW:HIGH, such as {names[0]}=0:10, not {quoted(text)}.")
        output, (low, high) = names.index(resolve_name(name, names)), np.array(read_range(ends, "--spec"), float)
        limits[:, output] = np.fmax(limits[0, output], low), np.fmin(limits[1, output], high)
    return limits


def _class_choices(
    fitted: "FittedModel", costs: Sequence[str] | None, set_level: float | None, per_class: bool
) -> ClassChoices:
    from stratagp.fitted.costs import read_costs

    if per_class and set_level is None:
        set_level = _USUAL_SET_LEVEL
    if set_level is not None:
        check_level("--set", set_level)
        if not hasattr(fitted.targets, "classes"):
            flag = "--per-class" if per_class else "--set"
            raise InputError(f"{flag} is for classes. A number has the interval of --level.")
    return ClassChoices(read_costs(fitted.targets, costs_by_class(costs)), set_level, per_class)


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
            help="Add `spec_probability`, the chance of lying in this range. Repeat it for several targets at once. "
            "A saved study has its own limits by default.",
        ),
    ] = None,
    set_level: Annotated[
        float | None,
        typer.Option(
            "--set", metavar="LEVEL", help="Add `TARGET_set_CLASS`: sets that hold the true class this often."
        ),
    ] = None,
    per_class: Annotated[
        bool,
        typer.Option("--per-class", help="Make the level of --set (0.9) hold within each class, however rare it is."),
    ] = False,
    cost: Cost = None,
    novelty: Annotated[
        bool,
        typer.Option("--novelty", help="Add `novelty`: how unusual the row is, as a quantile among training rows."),
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add `TARGET_average`, and each input's part, `TARGET_from_INPUT`.")
    ] = False,
    skip_bad_rows: Annotated[
        bool,
        typer.Option("--skip-bad-rows", help="Leave a row with a bad cell unpredicted, and say why in `skip_reason`."),
    ] = False,
) -> None:
    """Predict every row of a table.

    The output has the input's rows and columns, then `TARGET_mean`, `_std`, `_lower` and `_upper`. For classes
    it has `TARGET_predicted` and each class's `TARGET_prob_CLASS`. An autoregressive model also uses the targets
    that the table has, and fills in their empty cells.
    """
    check_level("--level", level)
    check_output(out, model, rows_path(model), data)
    typed, drop = output_format(out) in ("parquet", "jsonl", "xlsx"), drop or []
    fitted, n_rows, n_skipped = load_model(model).fitted, 0, 0
    from stratagp.fitted.contributions import Explainer

    classes, explainer = _class_choices(fitted, cost, set_level, per_class), Explainer(fitted) if explain else None
    asked = Asked(level, read_specification(spec or [], fitted), novelty, explainer, classes)
    files = table_files(data, reading, [*drop, *unneeded_columns(fitted)])

    def all_rows() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        try:
            for table in tables_for(fitted, files):
                n_rows += table.frame.height
                yield with_predictions(fitted, table, encode_table(fitted, table), drop, typed, asked)
        except BadCells as error:
            raise InputError(f"{error} --skip-bad-rows marks such rows, and predicts the others.") from None

    def good_rows() -> Iterator[pl.DataFrame]:
        nonlocal n_rows, n_skipped
        for table in tables_for(fitted, files, marks_bad_rows=True):
            frame = with_predictions_of_good_rows(fitted, table, drop, typed, asked)
            n_rows, n_skipped = n_rows + frame.height, n_skipped + frame[SKIP_REASON].count()
            yield frame
        if n_skipped == n_rows:
            raise InputError(f"Every row has a bad cell. In the last: {frame[SKIP_REASON][-1]}")

    write_tables(good_rows() if skip_bad_rows else all_rows(), out)
    if n_skipped:
        tell(f"Warning: Skipped {n_skipped:,} of {counted(n_rows, 'row')}. The column {SKIP_REASON} says why.")
    if not hasattr(fitted.targets, "classes"):
        tell(
            f"Note: The columns _lower and _upper are the ends of a {100 * level:.10g}% interval. --level changes that."
        )
    if out is not None:
        tell(f"Wrote {counted(n_rows, 'row')} to {out}.")
