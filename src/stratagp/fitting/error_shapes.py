"""Fits the distribution of a target's standardised errors, by expectation maximisation. See docs/mathematics.md."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from stratagp.common.shapes import Cells, Column
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.likelihoods.shaped import ErrorShape, anchor_weights

Tables = Float[np.ndarray, "3 anchors components"]
ByComponent = Float[np.ndarray, "components rows"]

# Candidate mixtures are compared at these degrees of freedom. They are then fitted for the chosen mixture alone.
_USUAL_DF = 8.0
# The shape at each grid node is pulled towards the shape of all rows, with the weight of this many rows.
_POOLED_ROWS = 12.0
# Each further component, and letting the shape vary, must gain this many nats on held-out errors.
_COST = 2.0


class Errors(NamedTuple):
    """Held-out errors, each divided by the standard deviation that the model claimed for it.

    The errors' shape may change with the prediction. It is then fitted at the nodes of a grid in the predicted mean and
    log variance, called anchors. `near` has each row's interpolation weight on each anchor.
    """

    values: Column
    weight: Column
    near: Float[np.ndarray, "rows anchors"]

    def take(self, rows: np.ndarray) -> "Errors":
        return Errors(*(part[rows] for part in self))

    @property
    def pooled(self) -> "Errors":
        """The same errors with a grid of one node, so that one shape is fitted to all rows."""
        return self._replace(near=np.ones((len(self.values), 1)))

    def at_rows(self, tables: Float[np.ndarray, "*kinds anchors components"]) -> Float[np.ndarray, "*kinds _ #rows"]:
        """Interpolate the mixture's parameters from the grid's nodes to the rows, which become the last axis."""
        return tables.mT if self.near.shape[1] == 1 else tables.mT @ self.near.T


def _densities(errors: Errors, tables: Tables, df: float) -> tuple[ByComponent, ByComponent]:
    """Return each component's weighted density at each error, and the expected precision of the error under it."""
    weights, shifts, scales = errors.at_rows(tables)
    stretch = 1 + (errors.values - shifts) ** 2 / (df * scales)
    normaliser = math.exp(math.lgamma((df + 1) / 2) - math.lgamma(df / 2)) / math.sqrt(math.pi * df)
    densities = normaliser * weights / np.sqrt(scales) * np.exp(-(df + 1) / 2 * np.log(stretch))
    return densities + 1e-300, (1 + 1 / df) / stretch


def _log_likelihood(errors: Errors, tables: Tables, df: float) -> float:
    return float(errors.weight @ np.log(_densities(errors, tables, df)[0].sum(axis=0)))


def _improved(errors: Errors, prior: Tables, prior_rows: float, df: float, n_steps: int) -> Tables:
    """Run expectation maximisation on a mixture's weights, shifts and scales, starting from `prior`.

    At each node of the grid, the result is pulled towards `prior` with the weight of `prior_rows` rows.
    """
    tables, count = prior + np.zeros((errors.near.shape[1], 1)), prior.shape[2]
    extra = prior_rows * (prior[0] + 1 / count) / 2
    for _ in range(n_steps if count > 1 else 5):
        densities, precisions = _densities(errors, tables, df)
        shares = densities * (errors.weight / densities.sum(axis=0))
        trusted = shares * precisions
        counts, trust, first = ((part @ errors.near).T for part in (shares, trusted, trusted * errors.values))
        # A lone component must be centred.
        shifts = (first + extra * prior[1]) / (trust + extra) * (count > 1)
        scatter = (trusted * (errors.values - errors.at_rows(shifts)) ** 2 @ errors.near).T
        weights, scales = counts + prior_rows * prior[0], (scatter + extra * prior[2]) / (counts + extra)
        tables = np.array([weights / weights.sum(axis=1, keepdims=True), shifts, np.maximum(scales, 1e-4)])
    return tables


def _fits(errors: Errors, count: int, df: float) -> list[Tables]:
    """Fit mixtures of `count` components: one for all rows, and if there is a grid also one that varies over it."""
    shifts = np.quantile(errors.values, (np.arange(count) + 0.5) / count) * (count > 1)
    usual = np.average(np.abs(errors.values), weights=errors.weight) ** 2 + 1e-4
    first = np.array([np.full(count, 1 / count), shifts, np.full(count, usual / count**2)])[:, None]
    pooled = _improved(errors.pooled, first, 1.0, df, 25)
    everywhere = pooled + np.zeros((errors.near.shape[1], 1))
    return [everywhere] + ([_improved(errors, pooled, _POOLED_ROWS, df, 15)] if errors.near.shape[1] > 1 else [])


def _likeliest_df(errors: Errors, tables: Tables) -> float:
    """Estimate Student's degrees of freedom, as the posterior mean of their logarithm, with the scale refitted for
    each.

    Their prior favours heavy tails, since few rows cannot rule those out. They stay above 3, since nearer to 2 the
    variance says little about a typical error.
    """
    logs = np.linspace(np.log(0.2), np.log(60), 8)
    rescaled = [tables * np.array([1, 1, factor])[:, None, None] for factor in np.geomspace(0.55, 1.3, 6)]
    scores = np.array([max(_log_likelihood(errors, own, 3 + extra) for own in rescaled) for extra in np.exp(logs)])
    return 3 + float(np.exp(softmax(scores - 0.5 * ((logs - np.log(5)) / 1.5) ** 2) @ logs))


def _best_form(errors: Errors, sets: Int[np.ndarray, " rows"]) -> tuple[int, int]:
    """Choose the number of components, and whether (1) or not (0) they vary with the prediction, on two folds."""
    is_odd, scores = np.unique(sets, return_inverse=True)[1] % 2 == 1, dict[tuple[int, int], float]()
    halves = errors.take(is_odd), errors.take(~is_odd)
    if min(len(half.values) for half in halves) < 10:
        return 1, 0
    for count in (1, 2, 3, 5):
        for seen, tested in (halves, halves[::-1]):
            for changes, tables in enumerate(_fits(seen, count, _USUAL_DF)):
                score = _log_likelihood(tested, tables, _USUAL_DF) - _COST * (count + changes) / 2
                scores[count, changes] = scores.get((count, changes), 0) + score
        if (best := max(scores, key=scores.__getitem__))[0] < count - 1:
            break
    return best


def fit_error_shape(
    values: Column, weight: Column, mean: Column, variance: Column, sets: Int[np.ndarray, " rows"], may_vary: bool
) -> ErrorShape:
    """Fit a mixture of Student's t distributions to one target's errors. Cross-validation chooses its complexity.

    Args:
        values: the standardised errors.
        weight: how much each counts, with a mean of about 1.
        mean: the prediction for each.
        variance: the variance that the model claimed for each.
        sets: a number that related errors share, so that they are held out together.
        may_vary: whether the shape may change with the prediction.
    """
    sizes = np.clip([np.sqrt(len(values) / 10), len(values) / 150], 2, [16, 3]).astype(int) if may_vary else (1, 1)
    knots = tuple(
        np.unique(np.quantile(own, (np.arange(size) + 0.25) / (size - 0.5)).round(6))
        for own, size in zip((mean, np.log(variance)), sizes, strict=True)
    )
    errors = Errors(values, weight, anchor_weights(knots, mean, variance))
    count, changes = _best_form(errors, sets)
    if not changes:
        errors, knots = errors.pooled, (np.zeros(1), np.zeros(1))
    df = _likeliest_df(errors, _fits(errors, count, _USUAL_DF)[-1])
    return ErrorShape(knots, _fits(errors, count, df)[-1], df, float(variance.max()))


def with_equal_sizes(shapes: list[ErrorShape]) -> list[ErrorShape]:
    """Duplicate components, and divide their weights, until all targets have equally many and can share arrays."""
    count, padded = max(shape.tables.shape[2] for shape in shapes), []
    for shape in shapes:
        sources = np.arange(count) % shape.tables.shape[2]
        tables = shape.tables[..., sources]
        tables[0] /= np.bincount(sources)[sources]
        padded.append(replace(shape, tables=tables))
    return padded


def fit_correlation(scores: Cells, data: Batch) -> Float[np.ndarray, "outputs outputs"]:
    """Return the correlations of the targets' normal scores, each shrunk towards zero according to its sampling error.

    Each pair is estimated from the rows of `data` that have both targets.
    """
    scores, weight = scores * data.observed, data.weight[:, None] * data.observed
    squares, is_pair = (weight * scores**2).T @ data.observed, ~np.eye(scores.shape[1], dtype=bool)
    measured = (weight * scores).T @ scores / np.sqrt(squares * squares.T + 1e-300)
    # Fisher's z has a variance of 1 / (rows - 3). Its prior is normal, with the variance that the pairs show.
    z = np.arctanh(measured.clip(-0.9999, 0.9999))
    precision = np.maximum((weight.T @ data.observed) ** 2 / (weight.T @ weight + 1e-300) - 3, 0)
    prior = max(np.sum((precision * z**2 - 1)[is_pair]), 0) / (np.sum(precision[is_pair]) + 1e-300)
    shrunk = np.where(is_pair, np.tanh(z * prior * precision / (1 + prior * precision)), 1)
    # Correlations that come from different rows may not form a positive definite matrix. Shrink them until they do.
    excess = max(1e-4 - np.linalg.eigvalsh(shrunk)[0], 0)
    return np.where(is_pair, shrunk / (1 + 2 * excess), 1)
