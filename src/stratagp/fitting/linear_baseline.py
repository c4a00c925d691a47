"""A constant and linear models for `summary()` to compare with. They avoid scikit-learn, which is slow to import."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.encoding.category_column import MAX_ONE_HOT
from stratagp.encoding.inputs import InputEncoder
from stratagp.encoding.repeats import number_distinct
from stratagp.encoding.text_column import WORD_UNIT

Predictions = Float[np.ndarray, "models rows outputs"]

_RIDGE_PENALTIES, _LOGISTIC_PENALTIES = (1000, 100, 10, 1, 0.1, 0.003), (100, 10, 1)
_MOST_INDICATOR_SLOPES, _MOST_ITERATIONS = 20_000, 30


class LinearInputs(NamedTuple):
    """The features of the training rows, followed by those of the rows to predict."""

    dense: Rows
    indicators: sparse.csr_array  # of the words, and of the levels of any category that has many


def linear_inputs(x: Rows, inputs: InputEncoder) -> LinearInputs:
    """Give each word and each level its own indicator, where the encoded rows hold only a short code for it."""
    is_dense, parts = np.ones(x.shape[1], bool), [sparse.csr_array((len(x), 0))]
    for column in inputs.columns:
        if column.kind == "text":
            numbers = np.rint(x[:, column.label_features] / WORD_UNIT).astype(int)
        elif column.kind == "category" and len(column.levels) > MAX_ONE_HOT:
            numbers = 1 + number_distinct(x[:, column.label_features])[:, None]
        else:
            continue
        is_dense[column.label_features] = False
        rows, slots = np.nonzero(numbers)
        parts.append(sparse.csr_array((np.ones(len(rows)), (rows, numbers[rows, slots])), (len(x), numbers.max() + 1)))
    return LinearInputs(x[:, is_dense], sparse.hstack(parts, format="csr"))


def _on_principal_axes(x: Rows, weight: Column) -> Rows:
    """Centre and rotate all rows so that the features are uncorrelated in the training rows, which come first."""
    x = x - np.average(x[: len(weight)], axis=0, weights=weight)
    scaled = np.sqrt(weight)[:, None] * x[: len(weight)]
    if len(weight) > x.shape[1]:
        return x @ np.linalg.eigh(scaled.T @ scaled)[1]
    return x @ np.linalg.svd(scaled, full_matrices=False)[2].T


def linear_predictions(inputs: LinearInputs, y: Cells, weight: Column) -> Predictions:
    """Fit to the first rows, which have a y, and predict the others: by a constant, and then with each penalty.

    A y of one column gets ridge regressions. Otherwise y marks each row's class with a 1, the models are logistic
    regressions, and the predictions are log probabilities.
    """
    n_rows, classifies = len(y), y.shape[1] > 1
    dense = np.c_[np.ones(len(inputs.dense)), _on_principal_axes(inputs.dense, weight)]
    counts = weight @ inputs.indicators[:n_rows]
    common = np.argsort(-counts)[: min(np.count_nonzero(counts), _MOST_INDICATOR_SLOPES // y.shape[1])]
    x = sparse.hstack([dense, inputs.indicators[:, common]], format="csr") if len(common) else dense
    x, new = x[:n_rows], x[n_rows:]
    constant = np.log(weight @ y + 0.5) if classifies else np.average(y, axis=0, weights=weight)

    def loss(flat: Column, penalties: Cells, units: Cells) -> tuple[float, Column]:
        slopes = flat.reshape(-1, y.shape[1]) * units
        f = constant + x @ slopes
        if classifies:
            logs = log_softmax(f, axis=1)
            misfits, errors = -logs * y, np.exp(logs) - y
        else:
            misfits, errors = (f - y) ** 2 / 2, f - y
        gradient = x.T @ (weight[:, None] * errors) + penalties * slopes
        return np.sum(weight @ misfits) + np.sum(penalties * slopes**2) / 2, (gradient * units).ravel()

    slopes, curvatures = np.zeros((x.shape[1], y.shape[1])), (weight @ (x * x))[:, None] / (8 if classifies else 1)
    found = [constant + new @ slopes]
    for penalty in _LOGISTIC_PENALTIES if classifies else _RIDGE_PENALTIES:
        # The intercept's small penalty keeps a class possible that these rows lack.
        penalties = np.r_[0.1, np.full(len(slopes) - 1, penalty)][:, None]
        # In these units the loss curves about equally in all directions, so that a few iterations are enough.
        units, options = (curvatures + penalties) ** -0.5, {"maxiter": _MOST_ITERATIONS, "ftol": 1e-5}
        best = minimize(loss, (slopes / units).ravel(), (penalties, units), "L-BFGS-B", jac=True, options=options).x
        slopes = best.reshape(slopes.shape) * units
        found.append(constant + new @ slopes)
    return log_softmax(np.stack(found), axis=2) if classifies else np.stack(found)
