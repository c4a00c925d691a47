"""Sets of classes that hold the true one at a given rate, by cross-conformal prediction. See docs/mathematics.md."""

import numpy as np
from jaxtyping import Bool, Float, Int

Chances = Float[np.ndarray, "rows classes"]
Thresholds = Float[np.ndarray, " levels"]

_LEVELS = np.linspace(0, 1, 201)


def set_thresholds(held_out: Chances, codes: Int[np.ndarray, " rows"]) -> Thresholds:
    """For each level, the least probability that a class may have to be in a set. The likeliest always is."""
    needed = np.where(held_out.argmax(axis=1) == codes, 1, held_out[np.arange(len(codes)), codes])
    # A new row may need less than all of these did.
    return np.quantile(np.r_[needed, 0], 1 - _LEVELS, method="lower").round(4)


def threshold_at(thresholds: Thresholds, level: float) -> float:
    return float(thresholds[np.searchsorted(_LEVELS, level - 1e-9)])


def class_sets(chances: Chances, level: float, thresholds: Thresholds | None) -> Bool[np.ndarray, "rows classes"]:
    """Without thresholds, a set is the likeliest classes whose probabilities add up to the level."""
    if thresholds is not None:
        return chances >= np.minimum(threshold_at(thresholds, level), chances.max(axis=1, keepdims=True))
    ordered = -np.sort(-chances, axis=1)
    return chances >= np.min(ordered, axis=1, where=np.cumsum(ordered, axis=1) - ordered < level, initial=1)[:, None]
