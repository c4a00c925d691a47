"""From the distributions that a user gives for a model's inputs to its encoded rows."""

from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import special, stats

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.shapes import Column
from stratagp.encoding import ColumnEncoder
from stratagp.fitted import FittedModel

# Each input is the quantile of its distribution at a standard normal score.
Scores = Float[np.ndarray, "points inputs"]
_FORMS = "(low, high), a distribution of scipy.stats, a list of values, or one value"
_LEAST_LEVEL = 1e-15


def even_scores(count: int, width: int, generator: np.random.Generator) -> Scores:
    return special.ndtri(stats.qmc.Sobol(width, rng=generator).random(count).clip(1e-9, 1 - 1e-9))


def _levels(scores: Column) -> Column:
    return special.ndtr(scores).clip(_LEAST_LEVEL, 1 - _LEAST_LEVEL)


def values_at(scores: Column, column: ColumnEncoder, form: Any) -> pl.Series:
    is_number, u = column.kind in ("number", "angle"), _levels(scores)
    match form:
        case tuple((Real() as low, Real() as high)) if is_number and low < high:
            return pl.Series(float(low) + u * (float(high) - float(low)))
        case _ if is_number and (quantile := getattr(form, "ppf", None) or getattr(form, "icdf", None)):
            return pl.Series(quantile(u))
        case list() | range() if len(form):
            return pl.Series(form, strict=False)[(u * len(form)).astype(int)]
        case str() | Real():
            return pl.Series([form] * len(u))
    raise InputError(f"The {column.kind} {quoted(column.name)} cannot be drawn from {form!r}. Give {_FORMS}.")


def features_at(scores: Column, column: ColumnEncoder, form: Any, fitted: FittedModel) -> np.ndarray:
    """With no `form`, the column varies as it did in training."""
    if form is None:
        known = fitted.compared_rows.rows[:, column.features]
        return known[np.argsort(known[:, 0])][(_levels(scores) * len(known)).astype(int)]
    encoded = column.encode(values_at(scores, column, form))
    if encoded.is_empty.any() or encoded.new_levels:
        raise InputError(f"The model has not seen, or cannot use, some of the values of {quoted(column.name)}.")
    return encoded.features
