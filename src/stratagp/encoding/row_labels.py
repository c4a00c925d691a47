"""Reads the arguments that say how rows are related: each row's group, time, fidelity and event."""

from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Shaped

from stratagp.common.errors import InputError
from stratagp.common.row_numbers import named_row
from stratagp.encoding.cells import as_labels, blank_out, nameless, plain_numbers
from stratagp.encoding.target_columns import Measurements, read_columns
from stratagp.encoding.values import as_clock, clock_of, is_categorical, number_values, refuse_cell, seconds_of

_FIDELITIES, _MOST_FIDELITIES = ("low", "medium", "high"), 6
_FAILED, _RUNNING = ("1", "true", "yes", "y", "failed"), ("0", "false", "no", "n", "running", "censored")


def _one_column(values: Any, name: str, n_rows: int) -> pl.Series:
    try:
        [column] = read_columns(values, n_rows)
    except ValueError:
        raise InputError(f"{name} must have one value for each of the {n_rows:,} rows.") from None
    return nameless(column)


def _refuse_empty(is_empty: np.ndarray, name: str) -> None:
    for row in np.flatnonzero(is_empty):
        raise InputError(f"{named_row(row)} has no {name}. Give it one, or leave the row out.")


def read_groups(groups: Any, n_rows: int) -> Shaped[np.ndarray, " rows"] | None:
    """Return each row's group as text, so that 3 and "3" are one group."""
    if groups is None:
        return None
    labels = as_labels(_one_column(groups, "groups", n_rows))
    _refuse_empty(labels.is_null().to_numpy(), "group")
    return labels.to_numpy()


def read_times(time: Any, n_rows: int) -> Float[np.ndarray, " rows"] | None:
    """Return each row's time as a number, from numbers or dates. Only their order matters."""
    if time is None:
        return None
    column = _one_column(time, "time", n_rows)
    if (column.dtype == pl.String or is_categorical(column)) and not plain_numbers(
        blank_out(column.cast(pl.String))
    ).count():
        column = as_clock(column, "time", "date")
    times = seconds_of(column) if clock_of(column) else number_values(column, "time")
    _refuse_empty(np.isnan(times), "time")
    return times


def read_fidelity(fidelity: Any, n_rows: int) -> tuple[Float[np.ndarray, " rows"] | None, bool]:
    """Return each row's fidelity as a number, highest for the most accurate runs, and whether they were words."""
    if fidelity is None:
        return None, False
    labels = as_labels(column := _one_column(fidelity, "fidelity", n_rows))
    _refuse_empty(labels.is_null().to_numpy(), "fidelity")
    if (
        are_numbers := column.dtype.is_numeric()
        or column.dtype == pl.Boolean
        or plain_numbers(labels).count() == n_rows
    ):
        levels = number_values(column, "fidelity")
    elif set(words := labels.str.to_lowercase()) <= set(_FIDELITIES):
        levels = np.array([_FIDELITIES.index(word) for word in words], float)
    else:
        raise InputError(f"A fidelity must be a number, the highest for the truest runs, or one of {_FIDELITIES}.")
    if len(set(levels)) > _MOST_FIDELITIES:
        raise InputError(f"There may be {_MOST_FIDELITIES} fidelities, not {len(set(levels))}. Give more as an input.")
    return levels, not are_numbers


def with_events(lifetimes: Measurements, event: Any) -> Measurements:
    """Mark the lifetimes of units that had not failed as lower limits."""
    if event is None:
        return lifetimes
    words = as_labels(_one_column(event, "event", len(lifetimes.values))).str.to_lowercase()
    _refuse_empty(words.is_null().to_numpy() & ~np.isnan(lifetimes.values).all(axis=1), "event")
    for row in (~words.is_in(_FAILED + _RUNNING)).arg_true():
        refuse_cell(
            row, "event", words[row], "but it must be 1 or true for a failure, and 0 or false if none was seen."
        )
    is_running = words.is_in(_RUNNING).fill_null(False).to_numpy()[:, None]
    return lifetimes._replace(censoring=np.where(is_running, 1.0, lifetimes.censoring))
