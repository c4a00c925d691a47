"""Pareto fronts and hypervolumes, for losses of which lower values are better."""

import numpy as np
from jaxtyping import Bool, Float

Losses = Float[np.ndarray, "points goals"]
_MOST_BOXES = 4000


def is_pareto_optimal(losses: Losses) -> Bool[np.ndarray, " points"]:
    """Mark the points that no other point dominates, by being at least as good in every loss and better in one."""
    return np.array([not np.any(np.all(losses <= row, axis=1) & np.any(losses < row, axis=1)) for row in losses], bool)


def open_boxes(front: Losses, reference: Float[np.ndarray, " goals"]) -> tuple[Losses, Losses]:
    """Split the region below `reference` that the front does not dominate into disjoint boxes.

    Return their lower and upper corners. If there would be more than 4,000 boxes, the remaining points of the front are
    ignored. With four or more goals, those are the points that dominate the least volume.
    """
    front = front[np.all(front < reference, axis=1)]
    front = front[np.argsort(-np.prod(reference - front, axis=1), kind="stable")]
    low, high = np.full((1, len(reference)), -np.inf), reference[None]
    for point in front[np.argsort(front[:, 0], kind="stable")] if len(reference) <= 3 else front:
        is_cut = np.all(high > point, axis=1)
        pieces, rest_low, rest_high = [(low[~is_cut], high[~is_cut])], low[is_cut], high[is_cut]
        for goal, value in enumerate(point):
            is_split, is_goal = rest_low[:, goal] < value, np.arange(len(point)) == goal
            pieces.append((rest_low[is_split], np.where(is_goal, value, rest_high[is_split])))
            rest_low = np.where(is_goal, np.maximum(rest_low, value), rest_low)
        if sum(len(piece[0]) for piece in pieces) > _MOST_BOXES:
            break
        low, high = map(np.vstack, zip(*pieces, strict=True))
    return low, high


def hypervolume(losses: Losses, reference: Float[np.ndarray, " goals"]) -> float:
    """Return the volume below the reference point that the points dominate."""
    best = np.vstack([losses, reference]).min(axis=0)
    low, high = open_boxes(losses, reference)
    return float(np.prod(reference - best) - np.prod(np.maximum(high - np.maximum(low, best), 0), axis=1).sum())
