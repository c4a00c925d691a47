"""GPs on pseudo-inputs that imitate GPs on rows. See docs/mathematics.md."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_factor, cho_solve

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.parameters import replace, to_numpy
from stratagp.gp.experts import Division, LocalExperts
from stratagp.gp.kernel import (
    TILE_CELLS,
    Features,
    Hyperparameters,
    InputMap,
    Matrix,
    distance_factors,
    matern,
    matern_of_squares,
    squared_distances,
    stretch,
)
from stratagp.gp.posterior import Posterior
from stratagp.gp.sites import Sites
from stratagp.gp.solution import Values

_EXPERT_POINTS, _MOST_DENSE_POINTS, _CELL_SHARE = 512, 640, 0.6
# The weight of the distance from the teacher in the kernel's own norm, beside that of the squared errors.
_NORM_WEIGHT = 0.01
_SLOPE_RIDGE = 10.0
_N_SWEEPS = 6
_JITTERS = {"float32": 1e-11, "float64": 1e-14}


def _solved(gram: Matrix, right: Values, jitter: float) -> Values:
    """With the least jitter, from this share of the trace up, that overcomes rounding."""
    for _ in range(3):
        with suppress(np.linalg.LinAlgError):
            factor = cho_factor(
                gram + jitter * np.trace(gram) * np.eye(len(gram)), overwrite_a=True, check_finite=False
            )
            return cho_solve(factor, right, check_finite=False)
        jitter *= 100
    return np.linalg.lstsq(gram, right)[0]


def _expert(
    like: LocalExperts, seen: Features, values: Cells, size: int
) -> tuple[Float[np.ndarray, "size outputs"], Float[np.ndarray, "linear outputs"], Float[np.ndarray, " outputs"]]:
    """The coefficients, slopes and intercepts. The first `size` rows are its points, and the others its guides."""
    places, linear = seen.stationary * like.inverse_lengthscales, seen.linear
    nearest = squared_distances(centre := places.mean(axis=0, keepdims=True), like.centres).argmin()
    slopes, intercepts, places = like.slopes[nearest], like.intercepts[nearest], (places - centre).astype(linear.dtype)
    left, right = distance_factors(places)[0], stretch(like.smoothness) * distance_factors(places[:size])[1].T
    basis = by_blocks(lambda tile: matern_of_squares(tile @ right, like.smoothness), left[size:], TILE_CELLS // size)
    among = matern(squared_distances(*[places[:size].astype(np.float64)] * 2), like.smoothness)
    rest = values - linear @ slopes - intercepts
    # Where the teacher's experts meet, their slopes differ.
    free = np.c_[linear, np.ones(len(linear))][size:, : None if len(like.centres) > 1 else 0]
    features = np.hstack([basis, free], dtype=np.float64)
    gram, right = features.T @ features, features.T @ rest[size:]
    gram[:size, :size] += _NORM_WEIGHT * among
    gram[size:, size:] += _SLOPE_RIDGE * np.eye(free.shape[1])
    right[:size] += _NORM_WEIGHT * rest[:size]
    coefficients, changes = np.split(_solved(gram, right, _JITTERS[linear.dtype.name]), [size])
    if len(changes):
        return coefficients, slopes + changes[:-1], intercepts + changes[-1]
    return coefficients, slopes, intercepts


def imitated_mean(
    like: LocalExperts, teacher: Callable[[Rows], Cells], points: Rows, guides: Rows, dtype: str = "float64"
) -> LocalExperts:
    """Experts on the points, with the kernel of `like`, that are nearest to the teacher at the guides."""
    x, count, inputs = np.vstack([points, guides], dtype=dtype), len(points), to_numpy(like.inputs, dtype)
    size = count if count <= _MOST_DENSE_POINTS else _EXPERT_POINTS
    division = Division.of(
        replace(like, inputs=inputs).places,
        x,
        1 if size == count else math.ceil(count / (_CELL_SHARE * size)),
        size,
        count,
    )
    values, parts = teacher(x), []
    for expert, held in enumerate(division.held):
        rows = np.r_[held, count + np.flatnonzero(division.margins[count:, expert] <= division.edges[expert])]
        parts.append(_expert(like, inputs(x[rows]), values[rows], size))
    coefficients, slopes, intercepts = map(np.array, zip(*parts, strict=True))
    return replace(
        like,
        x=points,
        centres=division.centres,
        reach=division.reach,
        rows=division.held,
        coefficients=coefficients,
        slopes=slopes,
        intercepts=intercepts,
        prepared=None,
    )


def imitated_marginals(
    inputs: InputMap, kernel: Hyperparameters, points: Rows, mean: Values, variance: Column
) -> Posterior:
    """The GP with sites at the points that has this mean and about this variance there."""
    scaled = kernel.scaled(inputs(points))
    prior, most = kernel.covariance(scaled, scaled), 1e4 * kernel.variances(scaled)
    sites = Sites(np.zeros(len(points)), np.full(len(points), 1e12), 2 * variance)
    for _ in range(_N_SWEEPS):
        [solution], noise = sites.solve(prior, kernel), sites.noise(kernel)[0]
        reached = np.maximum(noise - noise**2 / solution.leave_one_out(sites.targets).variance, 1e-3 * variance)
        sites = replace(sites, variance=np.minimum(sites.variance * variance / reached, most))
    coefficients = _solved(prior, mean, 1e-10) if mean.any() else mean
    return Posterior(inputs, kernel, points, replace(sites, targets=mean + (sites.variance * coefficients.T).T))
