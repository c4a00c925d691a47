"""Samples a model's encoded rows from the distributions that a user gives for its inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import special, stats

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import resolve_name
from stratagp.common.shapes import Column, Rows
from stratagp.encoding import ColumnEncoder, as_frame
from stratagp.fitted import FittedModel

# Standard normal values that represent the inputs: a score z stands for the Φ(z) quantile of its input's distribution.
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


def _features(column: ColumnEncoder, values: pl.Series) -> Rows:
    encoded = column.encode(values)
    if encoded.is_empty.any() or encoded.new_levels:
        raise InputError(f"The model has not seen, or cannot use, some of the values of {quoted(column.name)}.")
    return encoded.features


def row_at(scores: Column, rows: Rows) -> Rows:
    """Pick the row at position Φ(score) × len(rows) for each standard normal score, so all rows are equally likely."""
    return rows[(_levels(scores) * len(rows)).astype(int)]


def features_at(scores: Column, column: ColumnEncoder, form: Any, fitted: FittedModel) -> Rows:
    """Convert standard normal scores to one column's encoded features.

    `form` is the distribution that the user gave for the column. If it is None, the training distribution is used.
    """
    if form is None:
        known = fitted.compared_rows.rows[:, column.features]
        return row_at(scores, known[np.argsort(known[:, 0])])
    return _features(column, values_at(scores, column, form))


class Factor(NamedTuple):
    """An input, or a set of inputs that are sampled together, as a function of one standard normal score."""

    name: str
    features: list[int]
    at: Callable[[Column], Rows]  # Maps standard normal scores to the values of those features.


def rows_at(scores: Scores, factors: Sequence[Factor]) -> Rows:
    """Convert standard normal scores, with one column for each factor, to encoded rows."""
    features = np.hstack([factor.at(own) for own, factor in zip(scores.T, factors, strict=True)])
    return features[:, np.argsort([feature for factor in factors for feature in factor.features])]


def factors_of(fitted: FittedModel, inputs: Any, output: int) -> list[Factor]:
    """Turn the user's description of the inputs into independent factors.

    `inputs` is a dict from names to distributions, or a table of samples. A table's columns are sampled together, as
    one factor.
    """
    is_table = hasattr(inputs, "columns")
    if not (is_table or isinstance(inputs, Mapping)):
        raise InputError(
            "The inputs must be a dict from names to distributions, or a frame of samples with named columns, not "
            f"a {type(inputs).__name__}."
        )
    given = as_frame(inputs).to_dict() if is_table else inputs
    forms = {resolve_name(str(name), fitted.inputs.names): form for name, form in given.items()}
    used = [column for column in fitted.inputs.columns if column.features]
    joint = [column for column in used if is_table and column.name in forms]
    factors = [
        Factor(each.name, [*each.features], partial(features_at, column=each, form=forms.get(each.name), fitted=fitted))
        for each in used
        if each not in joint
    ]
    if not joint:
        return factors
    samples = np.hstack([_features(column, forms[column.name]) for column in joint])
    names, features = (column.name for column in joint), [feature for column in joint for feature in column.features]
    together = Factor(", ".join(names), features, lambda _: samples)
    # Sort the samples by predicted output, because the rare-event search needs it to change gradually with the score.
    means = fitted.means(rows_at(np.zeros((len(samples), len(factors) + 1)), [together, *factors]))[:, output]
    return [together._replace(at=partial(row_at, rows=samples[np.argsort(means)])), *factors]
