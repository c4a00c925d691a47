"""Decides from a target column whether the task is regression or classification."""

import re
from typing import Literal

import numpy as np
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import counted, quoted
from stratagp.common.names import name_words
from stratagp.encoding.cells import FAILED, as_labels, blank_out, mostly, nameless, plain_numbers, split_limits
from stratagp.encoding.values import is_categorical, measured_values

_CLASS_NAME = re.compile(r"(.* )?(class|label|category|type|species|group|cluster|digit|code)( id)?")
_MAX_CODES = 50
_MAX_RATINGS = 10


def infer_task(series: pl.Series) -> tuple[Literal["regression", "classification"], str]:
    """Return the task, and the reason for it as a clause that can follow "because"."""
    title, name, series = series.name, quoted(series.name), nameless(series)
    if series.dtype.is_temporal() or series.dtype.is_nested():
        raise InputError(f"The target {name} holds {series.dtype}. It must hold numbers or class labels.")
    is_labels = series.dtype == pl.Boolean or is_categorical(series)
    if series.dtype == pl.String:
        text = blank_out(series)
        # Bands such as "<5", "5-10" and ">10" are labels, so limits count only beside measured values.
        has_measured = plain_numbers(text).n_unique() > 2
        text = blank_out(text, [FAILED] * has_measured)
        is_labels = not mostly(text, plain_numbers(split_limits(text)[0] if has_measured else text).is_not_null())
    if is_labels and len(labels := as_labels(series).drop_nulls()):
        count = labels.n_unique()
        if series.dtype == pl.String and count > max(_MAX_CODES, len(labels) / 2):
            raise InputError(
                f"The target {name} has {count:,} different texts in {len(labels):,} rows, which is too many "
                "for classes. Check that it is the right column."
            )
        return "classification", f"{name} holds {counted(count, 'different label')}"
    values = measured_values(series, title)[0]
    distinct = np.unique(values[~np.isnan(values)])
    if not len(distinct):
        raise InputError(f"The target {name} is empty in every row.")
    if len(distinct) == 2:
        return "classification", f"{name} has only two values"
    whole = bool(np.all(distinct == np.round(distinct)))
    if whole and 2 < len(distinct) <= _MAX_CODES and _CLASS_NAME.fullmatch(name_words(title)):
        return "classification", f"{name} is named like a class and holds {len(distinct)} whole numbers"
    if whole and 2 < len(distinct) <= _MAX_RATINGS:
        return "regression", f"{name} holds {len(distinct)} whole numbers, taken as amounts rather than codes"
    return "regression", f"{name} holds numbers"


def as_classes(target: pl.Series) -> pl.Series:
    """Convert a file's column to class labels. Whole numbers stay numbers, to sort as such, and others become text."""
    name, target = target.name, nameless(target)
    if target.dtype.is_float():
        values = target.fill_nan(None)
        labels = values.cast(pl.Int64) if ((values % 1 == 0) & (values.abs() < 2**53)).all() else as_labels(values)
    else:
        labels = target if target.dtype.is_integer() or target.dtype == pl.Boolean else as_labels(target)
    return labels.alias(name)
