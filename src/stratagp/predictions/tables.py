"""A table with its predictions, as `stratagp predict` writes it and the server returns it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.errors import BadCells
from stratagp.common.names import match_names, resolve_name
from stratagp.common.shapes import Rows
from stratagp.encoding.cells import blank_out
from stratagp.encoding.values import measured_values
from stratagp.predictions.columns import (
    MOST_PROBABLE,
    ClassChoices,
    Columns,
    Specification,
    class_columns,
    contribution_columns,
    number_columns,
    with_columns,
)
from stratagp.tables import Table
from stratagp.tables.bad_rows import same_cells, with_reasons
from stratagp.tables.rules import Rules

if TYPE_CHECKING:
    from stratagp.fitted import FittedModel
    from stratagp.fitted.contributions import Explainer

SKIP_REASON = "skip_reason"


class Asked(NamedTuple):
    """The level of the intervals, and which optional columns to add."""

    level: float = 0.95
    specification: Specification | None = None
    novelty: bool = False
    explainer: "Explainer | None" = None
    classes: ClassChoices = MOST_PROBABLE


def unneeded_columns(fitted: "FittedModel") -> list[str]:
    """List the training file's targets, weights and groups. They are not read, so their cells cannot cause an error."""
    if fitted.reading_rules is None:
        return []
    needed = (*fitted.inputs.names, *(fitted.targets.names if fitted.is_autoregressive else ()))
    return [name for name in Rules.from_dict(fitted.reading_rules).names if name not in needed]


def inputs_for(fitted: "FittedModel", table: Table, targets: Sequence[str]) -> pl.DataFrame:
    """Select the table's inputs. A model that was fitted on an array takes them in order, so the targets must go."""
    if fitted.inputs.named:
        return table.frame
    return pl.DataFrame([column for column in table.frame if column.name not in targets])


def _filled(cells: pl.Series, read: pl.Series, mean: Float[np.ndarray, " rows"], typed: bool) -> pl.Series:
    """Return a target's column, with the predicted mean in each empty cell."""
    values = measured_values(read, cells.name)[0]
    filled = pl.Series(cells.name, np.where(np.isnan(values), mean, values))
    if typed or cells.dtype != pl.String:
        return filled
    return filled.cast(pl.String).zip_with(pl.Series(np.isnan(values)), cells)


def _typed(cells: pl.Series, read: pl.Series | None) -> pl.Series:
    """Convert a column of text to the values that the model `read` from it.

    A column that the model did not read becomes numbers if that loses nothing, such as leading zeros.
    """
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
    measured = [column.name for column in fitted.inputs.columns if column.kind not in ("category", "text", "left out")]
    written = match_names([name for name in measured if name in table.frame], table.cells.columns)
    read = {title: table.frame[name] for name, title in written.items()}
    return [_typed(cells, read.get(cells.name)) for cells in table.cells]


def prediction_columns(fitted: "FittedModel", x: Rows, asked: Asked, known: Columns | None = None) -> Columns:
    """Predict encoded rows. `known` holds the targets that an autoregressive model is given."""
    from stratagp.encoding.targets import Labels  # Imported here because it loads SciPy, which would slow --help.

    extra = {"novelty": pl.Series(fitted.novelty(x))} if asked.novelty else {}
    if asked.explainer:
        extra |= contribution_columns(asked.explainer, x, asked.classes.costs)
    if isinstance(fitted.targets, Labels):
        return class_columns(fitted, x, asked.classes) | extra
    distribution = fitted.distribution(x, known=pl.DataFrame(known) if known else None)
    added = number_columns(fitted.targets.names, distribution, asked.level, len(x))
    if fitted.failures:
        added["failure_probability"] = pl.Series(fitted.chance_of_failure(x))
    if asked.specification is not None:
        added["spec_probability"] = pl.Series(distribution.chance_between(*asked.specification))
    return added | extra


def encode_table(fitted: "FittedModel", table: Table) -> Rows:
    """Encode the table's inputs, with a warning if they are unlike the training rows."""
    targets = match_names(fitted.targets.names, table.frame.columns)
    with table.naming_rows():
        return fitted.encode(inputs_for(fitted, table, list(targets.values())))


def _added_columns(fitted: "FittedModel", table: Table, x: Rows, typed: bool, asked: Asked) -> tuple[Columns, Columns]:
    """Return the prediction columns, and any target columns whose empty cells an autoregressive model filled in."""
    targets = match_names(fitted.targets.names, table.frame.columns)
    known = {name: table.frame[title] for name, title in targets.items()} if fitted.is_autoregressive else {}
    added = prediction_columns(fitted, x, asked, known)
    filled = {
        title: _filled(table.cells[title], known[name], added[f"{name}_mean"].to_numpy(), typed)
        for name, title in match_names(list(known), table.cells.columns).items()
    }
    return added, filled


def _joined(
    fitted: "FittedModel", table: Table, drop: list[str], typed: bool, added: Columns, filled: Columns
) -> pl.DataFrame:
    dropped = [resolve_name(name, table.cells.columns) for name in drop]
    echoed = [cells for cells in _echoed(fitted, table, typed) if cells.name not in dropped]
    return with_columns([filled.get(cells.name, cells) for cells in echoed], added)


def with_predictions(
    fitted: "FittedModel", table: Table, x: Rows, drop: list[str], typed: bool, asked: Asked
) -> pl.DataFrame:
    """Return the table's own columns, less those in `drop`, followed by the predictions for its encoded rows x.

    With `typed`, numbers and dates get their types. Otherwise each cell stays as the file wrote it.
    """
    return _joined(fitted, table, drop, typed, *_added_columns(fitted, table, x, typed, asked))


def _some_rows(table: Table, is_kept: pl.Series) -> Table:
    frame, cells = table.frame.filter(is_kept), table.cells.filter(is_kept)
    return replace(table, frame=frame, cells=cells, lines=table.lines[is_kept.to_numpy()])


def _encode_good_rows(fitted: "FittedModel", table: Table) -> tuple[Rows, pl.Series]:
    """Encode the rows that have no bad cell.

    Return them, and each row's reason for being skipped, which now also covers cells that the model refuses.
    """
    reasons = table.skip_reasons
    assert reasons is not None
    while (is_good := reasons.is_null()).any():
        try:
            return encode_table(fitted, _some_rows(table, is_good)), reasons
        except BadCells as bad:
            inputs = inputs_for(fitted, table, list(match_names(fitted.targets.names, table.frame.columns).values()))
            view, places = fitted.inputs.locate(inputs, [bad.column])
            cells = view.column(places[bad.column])
            is_bad = is_good & same_cells(cells, is_good.arg_true().gather(list(bad.rows)))
            if not is_bad.any():
                raise
            reasons = with_reasons(reasons, is_bad, bad.column, cells, bad.problem)
    return np.zeros((0, fitted.inputs.width)), reasons


def with_predictions_of_good_rows(
    fitted: "FittedModel", table: Table, drop: list[str], typed: bool, asked: Asked
) -> pl.DataFrame:
    """Do as `with_predictions` does, but give a row with a bad cell empty predictions and a reason in a last column."""
    x, reasons = _encode_good_rows(fitted, table)
    is_good = reasons.is_null()
    if len(x):
        added, filled = _added_columns(fitted, _some_rows(table, is_good), x, typed, asked)
    else:
        # No row can be predicted, but the columns and their types must still match those of the file's other pieces.
        added, filled = prediction_columns(fitted, np.zeros((1, x.shape[1])), asked), {}
    places = (is_good.cum_sum().cast(pl.Int64) - 1).set(~is_good, None)
    added = {name: column.gather(places) for name, column in added.items()} | {SKIP_REASON: reasons}
    for title, column in filled.items():
        filled[title] = column.gather(places).fill_null(table.cells[title].cast(column.dtype, strict=False))
    return _joined(fitted, table, drop, typed, added, filled)
