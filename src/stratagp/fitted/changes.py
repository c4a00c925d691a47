"""Checking new rows column by column, and saying what has changed since training."""

import warnings
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.errors import DataWarning, InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.shapes import Column, Rows
from stratagp.encoding import ColumnEncoder, InputEncoder
from stratagp.encoding.cells import as_labels
from stratagp.encoding.columns import LeftOut, is_more_common
from stratagp.encoding.values import number_values

# A change that could affect a row or two by chance gives a warning only if this share of the rows has it.
LEAST_WARNED_SHARE = 0.1
_FEWEST_COMPARED_ROWS, _MOST_COMPARED_ROWS, _MOST_CONSTANTS = 8, 512, 30


class Change(NamedTuple):
    column: str
    rows: Bool[np.ndarray, " rows"]  # a mask of the rows that show the change
    # The text that follows the column's name in the warning. It is empty if only the combination of columns is unusual.
    description: str


def _span(values: Column) -> str:
    return " to ".join(dict.fromkeys(f"{end:.6g}" for end in (values.min(), values.max())))


def _filled_values(column: ColumnEncoder, x: Rows) -> Column:
    """Decode a column into its own units, with NaN in its empty cells."""
    features = x[:, column.features]
    return np.where(bool(column.n_empty) & (features[:, -1] > 0.5), np.nan, column.values_of(features))


def _is_out_of_range(values: Column, usual: Column, low: float, high: float, scale: float) -> Bool[np.ndarray, " rows"]:
    """Return whether each value lies further outside the training range than the column's tails can explain."""
    inner_low, median, inner_high = np.quantile(usual, [0.1, 0.5, 0.9])
    # Each tail has a minimum length, or many equal values at one end would leave no tolerance there.
    tails = np.maximum([median - low, high - median], max((high - low) / 5, scale / 3))
    lengths = np.where(values < median, (median - values) / tails[0], (values - median) / tails[1])
    # A column whose training values had a long tail is allowed further beyond its range on that side.
    reaches = np.clip(1.25 * tails / np.maximum([median - inner_low, inner_high - median], 0.1 * tails), 3, 12)
    is_far = lengths > np.where(values < median, *reaches)
    is_code = (low >= 0) & (values < 0) & (values % 1 == 0) | (values == 0) & (low > max(inner_low - low, 0))
    return is_far | is_code | (lengths > 2) & (np.mean(lengths > 2) >= LEAST_WARNED_SHARE)


def values_out_of_range(
    x: Rows, known: Rows, extent: Float[np.ndarray, "2 width"], columns: Sequence[ColumnEncoder]
) -> list[Change]:
    """Return the numbers and dates that lie far outside their training range, or are codes such as -1 below it."""
    changes, is_outside = [], np.any((x < extent[0]) | (x > extent[1]), axis=0)
    for column in columns if is_outside.any() else ():
        if column.kind in ("number", "date") and is_outside[list(column.features)].any():
            values, usual = _filled_values(column, x), _filled_values(column, known)
            low, high = np.sort(column.values_of(extent[:, column.features]))
            if (
                rows := _is_out_of_range(values, np.r_[low, high, usual[~np.isnan(usual)]], low, high, column.scale)
            ).any():
                words = f"holds {_span(values[rows])}, where training had {_span(np.array([low, high]))}"
                changes.append(
                    Change(column.name, rows, words if column.kind == "number" else "has far later or earlier times")
                )
    return changes


def _distance(first: Column, second: Column) -> float:
    """Return the largest difference between the distribution functions of two sorted samples."""
    both = np.r_[first, second]
    below_first, below_second = (np.searchsorted(each, both, "right") / len(each) for each in (first, second))
    return float(np.abs(below_first - below_second).max())


def other_units(x: Rows, known: Rows, columns: Sequence[ColumnEncoder]) -> list[Change]:
    """Return the numbers whose distribution is far from the training rows', and comes close once it is rescaled."""
    if len(x) < _FEWEST_COMPARED_ROWS:
        return []
    some, changes = x[:: -(-len(x) // _MOST_COMPARED_ROWS)], []
    numbers = [column for column in columns if column.kind == "number"]
    first, centre, scale = np.reshape([(each.features[0], each.centre, each.scale) for each in numbers], (-1, 3)).T
    now, then = (
        np.abs(centre + scale * np.nan_to_num(rows[:, first.astype(int)])).mean(axis=0) for rows in (some, known)
    )
    # Only a column whose mean size has changed is worth the full test.
    for column in compress(numbers, np.maximum(now, then) > 1.25 * np.minimum(now, then)):
        new, old = (values[np.abs(values) > 0] for values in (_filled_values(column, rows) for rows in (some, known)))
        if min(len(new), len(old)) < _FEWEST_COMPARED_ROWS:
            continue
        factor = np.median(np.abs(new)) / np.median(np.abs(old))
        # Skip a constant or an evenly spaced grid, since the user has chosen such values on purpose.
        if 2 / 3 < factor < 3 / 2 or len(steps := np.diff(np.unique(new))) < 3 or np.ptp(steps) < 0.1 * steps.min():
            continue
        new, old = np.sort(new), np.sort(old)
        # Kolmogorov and Smirnov's test, at a level of 1 in 10,000.
        needed = max(2.2 * np.sqrt(1 / len(new) + 1 / len(old)), 0.3, 2.5 * _distance(new / factor, old))
        if _distance(new, old) > needed:
            words = f"is about {factor:.2g} times as large as in training, as if in other units"
            changes.append(Change(column.name, ~np.isnan(_filled_values(column, x)), words))
    return changes


def broken_constants(X: Any, inputs: InputEncoder) -> list[Change]:
    """Return the columns that had a single value in training, and often have another now. The model ignores them."""
    constants = [column for column in inputs.columns if isinstance(column, LeftOut) and column.value is not None]
    # With very many constant columns, such as rare flags, most new rows would break one, so none is reported.
    if not 0 < len(constants) <= _MOST_CONSTANTS:
        return []
    (cells, places), changes = inputs.locate(X, ()), []
    for column in (column for column in constants if column.name in places):
        place, value = places[column.name], column.value
        try:
            if isinstance(value, str):
                rows, value = (as_labels(cells.column(place)) != value).fill_null(False).to_numpy(), quoted(value)
            else:
                assert value is not None
                new = number_values(cells.column(place), "") if cells.matrix is None else cells.matrix[:, place]
                rows, value = ~np.isclose(new, value, rtol=1e-6, atol=0) & ~np.isnan(new), f"{value:g}"
        except InputError:
            continue  # A column that the model does not use must not stop a prediction.
        if rows.mean() >= LEAST_WARNED_SHARE or (
            rows.any() and is_more_common(rows.sum(), len(rows), 0, inputs.n_rows)
        ):
            changes.append(
                Change(column.name, rows, f"was always {value}, so the model cannot tell what another value does")
            )
    return changes


def warn_of_changes(changes: Sequence[Change], n_rows: int) -> None:
    """Give one warning that names every changed column, and describes the first few."""
    if not changes:
        return
    first = {change.column: change for change in reversed(changes)}
    names, count = (
        [*dict.fromkeys(change.column for change in changes)],
        np.any([each.rows for each in changes], 0).sum(),
    )
    details = "".join(f"{quoted(name)} {words}. " for name in names[:3] if (words := first[name].description))
    warnings.warn(
        f"{count:,} of {n_rows:,} rows are unlike the training rows, most of all in {listed([*map(quoted, names)])}. "
        f"{details}Check for swapped columns, other units, and codes such as -999. If the rows are real, trust their "
        "predictions less.",
        DataWarning,
        stacklevel=6,
    )
