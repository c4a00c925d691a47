"""A constant and a linear model, in NumPy and SciPy alone, for `summary()` to compare the fitted model with."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import log_softmax

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.encoding.category_column import MAX_ONE_HOT
from stratagp.encoding.inputs import InputEncoder
from stratagp.encoding.repeats import number_distinct

Predictions = Float[np.ndarray, "penalties rows outputs"]
# From the training inputs, targets and weights, and the new inputs.
LinearModels = Callable[[Rows, Cells, Column, Rows], Predictions]

_RIDGE_PENALTIES, _LOGISTIC_PENALTIES = (1e4, 1e3, 1e2, 10, 1, 0.1, 1e-2, 1e-3), (100, 10, 1)
_MOST_LEVELS, _MOST_ITERATIONS = 200, 30


def linear_features(x: Rows, inputs: InputEncoder) -> Rows:
    """Return the encoded rows, with an indicator added for each common level of a category that has many."""
    parts = [x]
    for column in inputs.columns:
        if column.kind == "category" and len(column.levels) > MAX_ONE_HOT:
            levels = number_distinct(x[:, column.features])
            parts.append(levels[:, None] == np.argsort(-np.bincount(levels), kind="stable")[:_MOST_LEVELS])
    return np.hstack(parts)


def _principal_axes(x: Rows, weight: Column, new: Rows) -> tuple[Rows, Rows, Column]:
    """Return both sets of rows on the training rows' principal axes, and the sum of squares along each."""
    centre = np.average(x, axis=0, weights=weight)
    x, new = x - centre, new - centre
    scaled = np.sqrt(weight)[:, None] * x
    if len(x) > x.shape[1]:
        squares, axes = np.linalg.eigh(scaled.T @ scaled)
    else:
        _, sizes, transposed = np.linalg.svd(scaled, full_matrices=False)
        squares, axes = sizes**2, transposed.T
    return x @ axes, new @ axes, np.maximum(squares, 0)


def ridge_regressions(x: Rows, y: Cells, weight: Column, new: Rows) -> Predictions:
    """Predict new rows by the training mean, and then by ridge regression with each of several penalties."""
    x, new, squares = _principal_axes(x, weight, new)
    mean = np.average(y, axis=0, weights=weight)
    products = x.T @ (weight[:, None] * (y - mean))
    return np.stack([mean + new @ (products / (squares[:, None] + penalty)) for penalty in (np.inf, *_RIDGE_PENALTIES)])


def logistic_regressions(x: Rows, y: Cells, weight: Column, new: Rows) -> Predictions:
    """Predict log probabilities by the class shares, and then by logistic regression with each of several penalties.

    y marks each row's class with a 1.
    """
    x, new, squares = _principal_axes(x, weight, new)
    log_shares = np.log(weight @ y + 0.5)
    x, new = np.c_[x, np.ones(len(x))], np.c_[new, np.ones(len(new))]
    slopes = np.zeros((x.shape[1], y.shape[1]))
    found: list[Cells] = [log_shares + new @ slopes]

    def loss(flat: Column, penalties: Cells, units: Cells) -> tuple[float, Column]:
        slopes = flat.reshape(-1, y.shape[1]) * units
        logs = log_softmax(log_shares + x @ slopes, axis=1)
        gradient = x.T @ (weight[:, None] * (np.exp(logs) - y)) + penalties * slopes
        return np.sum(penalties * slopes**2) / 2 - np.sum(weight @ (y * logs)), (gradient * units).ravel()

    for penalty in _LOGISTIC_PENALTIES:
        penalties = np.r_[np.full(len(squares), penalty), 0.1][:, None]
        # In these units the loss curves about equally in all directions, so that a few iterations are enough.
        units = (np.r_[squares, weight.sum()][:, None] / 8 + penalties) ** -0.5
        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-4}
        best = minimize(loss, (slopes / units).ravel(), (penalties, units), "L-BFGS-B", jac=True, options=options).x
        slopes = best.reshape(slopes.shape) * units
        found.append(log_shares + new @ slopes)
    return log_softmax(np.stack(found), axis=2)
