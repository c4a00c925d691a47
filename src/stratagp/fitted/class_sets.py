"""Sets of classes that hold the true one at a given rate, by cross-conformal prediction. See docs/mathematics.md."""

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import InputError

Chances = Float[np.ndarray, "rows classes"]
Sets = Bool[np.ndarray, "rows classes"]
Thresholds = Float[np.ndarray, " levels"]
ClassThresholds = Float[np.ndarray, "classes levels"]

_LEVELS = np.linspace(0, 1, 201)


def set_thresholds(held_out: Chances, codes: Int[np.ndarray, " rows"]) -> Thresholds:
    """For each level, return the least probability that puts a class in a set. The likeliest class is always in it."""
    needed = np.where(held_out.argmax(axis=1) == codes, 1, held_out[np.arange(len(codes)), codes])
    # A new row's true class may be less probable than that of any held-out row.
    return np.quantile(np.r_[needed, 0], 1 - _LEVELS, method="lower").round(4)


def _own_thresholds(chances: Float[np.ndarray, " rows"]) -> Thresholds:
    """Return one class's threshold at each level, from the probabilities that its n held-out rows gave to it.

    It is the k-th smallest of them, since a new row of the class falls below that with a chance of k / (n + 1).
    """
    ranks = np.floor((len(chances) + 1) * (1 - _LEVELS) + 1e-9).astype(int)
    return np.r_[0, np.sort(chances), 1][ranks]


def class_thresholds(held_out: Chances, codes: Int[np.ndarray, " rows"]) -> ClassThresholds:
    """Return thresholds for each class, from its own held-out rows. A class with too few of them is in every set."""
    exact = np.array([_own_thresholds(chances[codes == code]) for code, chances in enumerate(held_out.T)])
    # Rounded down to about three digits, so that the file holds no row's own probability.
    fractions, exponents = np.frexp(exact)
    return np.ldexp(np.floor(1024 * fractions) / 1024, exponents)


def _place_of(level: float) -> int:
    return int(np.searchsorted(_LEVELS, level - 1e-9))


def threshold_at(thresholds: Thresholds, level: float) -> float:
    return float(thresholds[_place_of(level)])


def class_sets(chances: Chances, level: float, thresholds: Thresholds | None) -> Sets:
    """Return sets that hold the true class at this level, on average over all rows.

    Without thresholds, a set is the likeliest classes whose probabilities add up to the level.
    """
    if thresholds is not None:
        return chances >= np.minimum(threshold_at(thresholds, level), chances.max(axis=1, keepdims=True))
    ordered = -np.sort(-chances, axis=1)
    return chances >= np.min(ordered, axis=1, where=np.cumsum(ordered, axis=1) - ordered < level, initial=1)[:, None]


def per_class_sets(chances: Chances, level: float, thresholds: ClassThresholds | None) -> Sets:
    """Return sets that hold the true class at this level among the rows of each class.

    If no class reaches its threshold, the set holds the likeliest one.
    """
    if thresholds is None:
        raise InputError(
            "Sets for each class need thresholds from held-out rows, and this model has none. It is a sparse model, "
            "or an earlier version wrote it. Fit the default model again."
        )
    sets = chances >= thresholds[:, _place_of(level)]
    is_empty = ~sets.any(axis=1)
    sets[is_empty, chances[is_empty].argmax(axis=1)] = True
    return sets
