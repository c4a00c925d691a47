"""stratagp predict"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl
import typer

from stratagp.cli.console import tell
from stratagp.cli.options import Data, Drop, Level, ModelFile, TableOut, read_range, with_reading_flags
from stratagp.cli.problem import table_files
from stratagp.cli.saved_model import load_model, tables_for
from stratagp.common.archive import rows_path
from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.common.messages import counted, quoted
from stratagp.common.names import resolve_name
from stratagp.predictions.columns import Specification
from stratagp.predictions.tables import Asked, encode_table, unneeded_columns, with_predictions
from stratagp.tables import ReadOptions, check_output, output_format, write_tables

if TYPE_CHECKING:
    from stratagp.fitted import FittedModel


def read_specification(texts: Sequence[str], fitted: "FittedModel") -> Specification | None:
    """From each TARGET=LOW:HIGH of --spec."""
    from stratagp.encoding.targets import Labels  # It imports SciPy, which --help should not wait for.

    if not texts:
        return None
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
    fitted, n_rows = load_model(model).fitted, 0
    from stratagp.fitted.contributions import Explainer

    if set_level is not None:
        check_level("--set", set_level)
        if not hasattr(fitted.targets, "classes"):
            raise InputError("--set is for classes. A number has the interval of --level.")
    asked = Asked(
        level, read_specification(spec or [], fitted), novelty, Explainer(fitted) if explain else None, set_level
    )
    files = table_files(data, reading, [*(drop or ()), *unneeded_columns(fitted)])

    def frames() -> Iterator[pl.DataFrame]:
        nonlocal n_rows
        for table in tables_for(fitted, files):
            n_rows += table.frame.height
            yield with_predictions(fitted, table, encode_table(fitted, table), drop or [], typed, asked)

    write_tables(frames(), out)
    if out is not None:
        tell(f"Wrote {counted(n_rows, 'row')} to {out}.")
