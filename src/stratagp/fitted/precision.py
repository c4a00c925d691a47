"""The cheapest way to predict that gives a model's own predictions: fewer draws, and float32."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Rows
from stratagp.core.parameters import replace as changed
from stratagp.encoding.targets import Labels
from stratagp.fitted.model import FittedModel
from stratagp.models import Stack

FEWER_DRAWS = (2, 4, 8, 16)
_TRIAL_ROWS = 256
# Root mean squares, in predicted standard deviations. The first costs 0.001 in log-likelihood.
_MOST_DRAW_ERROR, _MOST_ROUNDING_ERROR = 0.04, 0.002


def _moments(fitted: FittedModel, x: Rows) -> Float[np.ndarray, "2 rows outputs"]:
    fitted = replace(fitted)  # So that what it prepares is freed.
    if not isinstance(fitted.targets, Labels):
        return np.array(fitted.distribution(x).mean_and_std())
    chances = fitted.probabilities(x)
    return np.array([chances, np.sqrt(chances * (1 - chances) + 1e-6)])


def _error(moments: np.ndarray, reference: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.sum((moments - reference) ** 2, axis=0) / reference[1] ** 2)))


def with_dtype(fitted: FittedModel, dtype: str) -> FittedModel:
    """Only a stack has a choice."""
    is_same = not isinstance(fitted.model, Stack) or fitted.model.dtype == dtype
    return fitted if is_same else replace(fitted, model=changed(fitted.model, dtype=dtype))


def at_least_cost(fitted: FittedModel, x: Rows) -> FittedModel:
    """For a stack. It is judged on rows near those of x, since the model is surer of x itself than of new rows."""
    if not isinstance(fitted.model, Stack):
        return fitted
    generator = np.random.default_rng(0)
    rows, others = x[generator.integers(len(x), size=(2, _TRIAL_ROWS))]
    for column in fitted.inputs.columns:
        swapped = np.flatnonzero(generator.random(_TRIAL_ROWS) < 1 / len(fitted.inputs.columns))
        cells = np.ix_(swapped, np.array(column.features, int))
        rows[cells] = others[cells]
    reference = _moments(fitted, rows)
    for n_draws in FEWER_DRAWS:
        if _error(moments := _moments(cheaper := replace(fitted, n_draws=n_draws), rows), reference) < _MOST_DRAW_ERROR:
            fitted, reference = cheaper, moments
            break
    if fitted.model.offsets and fitted.model.offsets.monotone:  # type: ignore[attr-defined]
        return fitted  # Rounding in float32 could outweigh a slight slope.
    coarser = with_dtype(fitted, "float32")
    return coarser if _error(_moments(coarser, rows), reference) < _MOST_ROUNDING_ERROR else fitted
