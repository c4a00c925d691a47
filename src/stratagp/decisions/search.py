"""Finding the points that score highest: among many random ones, and then by gradient."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float
from scipy.optimize import Bounds, minimize

from stratagp.core.arrays import Array, pad_rows
from stratagp.core.compilation import compiled
from stratagp.decisions.acquisition import Belief
from stratagp.decisions.space import Cube, Space

Acquisition = Callable[[Belief, Array], Array]
_BLOCK_POINTS = 256
_RANDOM_POINTS = 768
_NEARBY_POINTS = 256
_STARTS = 8
_MOST_ITERATIONS = 40


@compiled
def _scores(acquisition: Acquisition, belief: Belief, x: Array) -> Array:
    return acquisition(belief, x)


@compiled
def _loss_and_slope(acquisition: Acquisition, belief: Belief, x: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(lambda points: -acquisition(belief, points).sum())(x)


def scores_of(acquisition: Acquisition, belief: Belief, x: Cube) -> Float[np.ndarray, " points"]:
    blocks = (pad_rows(x[start : start + _BLOCK_POINTS], _BLOCK_POINTS) for start in range(0, len(x), _BLOCK_POINTS))
    scores = np.concatenate([_scores(acquisition, belief, block) for block in blocks])[: len(x)]
    return np.where(np.isnan(scores), -np.inf, scores)


def promising_points(
    acquisition: Acquisition, belief: Belief, space: Space, leaders: Cube, generator: np.random.Generator
) -> Cube:
    """Points of the space, best first. Some of the search starts near the `leaders`, at several distances."""
    distance = 10 ** generator.uniform(-2.5, -0.5, (_NEARBY_POINTS, 1))
    nearby = generator.choice(leaders, _NEARBY_POINTS) + distance * generator.normal(size=(_NEARBY_POINTS, space.width))
    points = space.snapped(np.vstack([generator.random((_RANDOM_POINTS, space.width)), nearby]))
    scores = scores_of(acquisition, belief, points)
    halves = np.argsort(-scores[:_RANDOM_POINTS]), _RANDOM_POINTS + np.argsort(-scores[_RANDOM_POINTS:])
    starts = points[np.concatenate([half[: _STARTS // 2] for half in halves])]

    def loss(flat: Float[np.ndarray, " cells"]) -> tuple[float, Float[np.ndarray, " cells"]]:
        value, slope = _loss_and_slope(acquisition, belief, flat.reshape(starts.shape))
        return float(value), np.asarray(slope).ravel()

    bounds = Bounds(*(np.where(space.is_ordered, end, starts).ravel() for end in (0, 1)))
    found = minimize(
        loss, starts.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": _MOST_ITERATIONS}
    )
    climbed = space.snapped(np.nan_to_num(found.x.reshape(starts.shape)))
    scores = np.concatenate([scores_of(acquisition, belief, climbed), scores])
    return np.vstack([climbed, points])[np.argsort(-scores, kind="stable")]
