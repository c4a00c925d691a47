"""Revises the columns' encoding with the targets' help, for missing-value codes, row counters and special days."""

import re
import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stratagp.common.errors import DataWarning
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.shapes import Cells, Column, Rows
from stratagp.encoding import InputEncoder
from stratagp.encoding.columns import LeftOut
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.date_column import DateColumn
from stratagp.encoding.learning import ROW_ID
from stratagp.encoding.learning import Column as Encoder
from stratagp.encoding.number_column import NumberColumn
from stratagp.encoding.values import number_values, seconds_of
from stratagp.fitting.discover.special_days import with_special_days

_USUAL_CODE = re.compile(r"-?(0|99+)|-1|-9")
_FEWEST_ROWS, _MOST_TARGETS = 20, 4


def _is_code(values: Column, sign: int) -> bool:
    """Return whether the least value (sign 1) or the greatest (sign -1) looks like a code for a missing value.

    It must be a usual code such as 0, -1 or 999, occur several times, and lie apart from the other values.
    """
    end = np.nanmin(sign * values)
    if not _USUAL_CODE.fullmatch(f"{sign * end:.15g}"):
        return False
    rest, count = sign * values[sign * values > end], np.sum(sign * values == end)
    # Zero is often a true value, of a sparse column or of a factor with a few levels.
    if count < 3 or len(distinct := np.unique(rest)) < (5 if end else 10) or (not end and count > len(rest)):
        return False
    is_only_negative = sign == 1 and end < 0 <= distinct[0]
    return is_only_negative or distinct[0] - end > max(np.quantile(rest, 0.1) - distinct[0], distinct[3] - distinct[0])


def _acts_as_a_value(code: float, values: Column, y: Column) -> bool:
    """Return whether the rows with the code differ in y from the rest, roughly as the column's trend predicts.

    That is so for a dose of 0, and not for a measurement that was not taken.
    """
    values, y = values[rows := ~np.isnan(values + y)], y[rows]
    if not (is_code := values == code).any() or len(np.unique(rest := values[~is_code])) < 2:
        return False
    scores, difference = (rest - rest.mean()) / rest.std(), abs(y[is_code].mean() - y[~is_code].mean())
    # The trend counts only as far as it exceeds two standard errors.
    slope = max(abs(np.mean(scores * y[~is_code])) - 2 * y[~is_code].std() / np.sqrt(len(rest)), 0)
    standard_error = y.std() * np.sqrt(1 / is_code.sum() + 1 / len(rest))
    return bool(difference > max(3 * standard_error, slope * abs(code - rest.mean()) / rest.std() / 3))


def _with_codes(column: NumberColumn, values: Column, targets: Cells) -> NumberColumn:
    """Return the column's encoder, changed to treat any missing-value codes such as -999 as empty cells."""
    codes = tuple(float(sign * np.nanmin(sign * values)) + 0 for sign in (1, -1) if _is_code(values, sign))
    # Only 0 and -1 are likely to be true values.
    is_value = any(_acts_as_a_value(code, values, y) for code in codes if abs(code) <= 1 for y in targets.T)
    if not codes or is_value or column.codes or not set(column.outliers) <= set(codes):
        return column
    coded = NumberColumn.fit(values, column.name, codes, as_empty=True)
    assert isinstance(coded, NumberColumn)
    return coded


def _is_sorted_along(values: Column, y: Column) -> bool:
    """Return whether the values are a row counter, and the rows are sorted by y, overall or within batches."""
    values, y = values[rows := ~np.isnan(values + y)], y[rows]
    # A counter may restart in a few batches. If each value recurs more often than that, the column is a real input.
    if len(y) < _FEWEST_ROWS or np.any(values % 1) or (n_distinct := len(np.unique(values))) < len(y) / 4:
        return False
    if np.mean(np.abs(np.diff(values)) == 1) < 0.8:
        # The rows may have been shuffled, or thinned, since they were numbered.
        if np.ptp(values) > 3 * len(values) or n_distinct < len(values):
            return False
        y = y[np.argsort(values)]

    def n_turns(y: Column) -> int:
        steps = np.diff(y)
        return int(np.count_nonzero(np.diff(np.sign(steps[steps != 0]))))

    # The gaps between sorted random values vary greatly in size, whereas a real trend has similar steps.
    sizes = np.sort(np.lib.stride_tricks.sliding_window_view(np.abs(np.diff(y)), 2), axis=1)
    is_smooth = np.mean(sizes[:, 0] > 0.7 * sizes[:, 1]) > 0.5
    return not is_smooth and n_turns(y) < 0.2 * n_turns(np.random.default_rng(0).permutation(y))


def _is_explained(others: Rows, y: Column) -> bool:
    """Return whether a ridge regression on the other inputs explains clearly more of y than it would by chance."""
    rows = np.flatnonzero(~np.isnan(y))[:: -(-len(y) // 5000)]
    x, y, width = others[rows] - others[rows].mean(axis=0), y[rows] - y[rows].mean(), others.shape[1]
    errors = y - x @ np.linalg.solve(x.T @ x + width / 10 * np.eye(width), x.T @ y)
    return bool(errors.var() < (0.9 - 2 * width / len(y)) * y.var())


def _revised_number(
    column: NumberColumn, values: Column, x: Rows, targets: Cells, order: Column | None
) -> tuple[Encoder, str]:
    """Return a numeric column's encoder, and any warning. `order` is the target by which the rows may be sorted."""
    name = quoted(column.name)
    if order is not None and x.shape[1] > column.width and _is_sorted_along(values, order):
        message = f"Column {name} counts the rows, which are sorted by the target, so it gives the target away. "
        # If nothing else explains the target, it may be a total that truly grows with the count.
        others = np.delete(x, column.features, axis=1)
        if not column.repeats and any(_is_explained(others, y) for y in targets.T):
            return LeftOut(column.name, ROW_ID), message + "It is left out. To forecast along it, give it as the time."
        return column, message + "Drop it, unless it is a real input."
    column = _with_codes(column, values, targets)
    holds = f"Column {name} holds {listed([f'{value:g}' for value in column.outliers])}"
    if column.codes:
        n_rows = counted(int(np.isin(values, column.codes).sum()), "row")
        return column, f"{holds} in {n_rows}, apart from its other values. That is taken as a code for no value."
    advice = "so far from its other values that it may be a code for no value. If so, replace it with NaN (--missing)."
    return column, f"{holds}, {advice}" if column.outliers else ""


def revised_columns(
    inputs: InputEncoder, x: Rows, data: Dataset, monotone: Collection[str] = ()
) -> tuple[InputEncoder, list[str]]:
    """Return the encoder that suits the targets, and the findings in words.

    x is the rows as `inputs` encodes them. The `monotone` columns stay as they are, since the user's direction must
    hold for every value of them.
    """
    cells, places = inputs.locate(data.inputs, ())
    if not data.counts.all():
        cells, x = cells.take(np.flatnonzero(data.counts)), x[data.counts]
    targets = data.targets[data.counts]
    order = targets[:, 0] if data.times is None else None
    if data.labels is not None:
        targets = np.where(np.isnan(targets), np.nan, targets == np.arange(max(len(data.labels) - 1, 1)))
    targets, columns, findings = targets[:, :_MOST_TARGETS], [], []
    # Reading a column again takes time, and a flag, with only two values, has nothing to revise.
    is_flag = np.all((x == x.min(axis=0)) | (x == x.max(axis=0)), axis=0)
    for column in inputs.columns:
        if isinstance(column, NumberColumn) and column.name not in monotone and not is_flag[column.features[0]]:
            values = number_values(cells.column(places[column.name]), column.name)
            column, message = _revised_number(column, values, x, targets, order)
            if message:
                warnings.warn(message, DataWarning, stacklevel=6)
                findings.append(message)
        elif isinstance(column, DateColumn) and column.clock == "date":
            seconds = seconds_of(column.typed(cells.column(places[column.name])))
            for y in targets.T:
                column = with_special_days(column, seconds, np.delete(x, column.features, axis=1), y)
            if days := listed([*map(str, column.special_days)]):
                findings.append(f"The target differs on these days of {quoted(column.name)}: {days}.")
        columns.append(column)
    return replace(inputs, columns=InputEncoder.numbered(columns)), findings
