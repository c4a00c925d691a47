"""Splitting rows for validation, so that the test rows are as new to a model as future rows will be."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import InputError

_FIRST_TRAINING_SHARE = 0.4


class Fold(NamedTuple):
    train: Bool[np.ndarray, " rows"]
    test: Bool[np.ndarray, " rows"]

    def with_tested(self, most_rows: int, seed: int) -> "Fold":
        """Return the fold with at most `most_rows` of its test rows, chosen at random."""
        test = np.zeros_like(self.test)
        test[np.random.default_rng(seed).permutation(np.flatnonzero(self.test))[:most_rows]] = True
        return Fold(self.train, test)


def group_folds(groups: Int[np.ndarray, " rows"], n_folds: int, seed: int) -> Iterator[Fold]:
    """Yield folds of whole groups, dealt out from the largest to the smallest. With few groups, each is a fold."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    folds = np.argsort(np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes))) % n_folds
    for fold in range(min(n_folds, len(sizes))):
        yield Fold(folds[groups] != fold, folds[groups] == fold)


def steps_in_time(x: Float[np.ndarray, "rows width"], times: Float[np.ndarray, " rows"]) -> Int[np.ndarray, " width"]:
    """Return, for each feature, how many times it increases as time goes on, or 0 if it ever decreases."""
    steps = np.diff(x[np.argsort(times)], axis=0)
    return np.count_nonzero(steps, axis=0) * np.all(steps >= 0, axis=0)


def time_folds(
    times: Float[np.ndarray, " rows"], groups: Int[np.ndarray, " rows"] | None, n_folds: int
) -> Iterator[Fold]:
    """Yield folds that each test a later stretch of time, and train on the rows before it.

    A group is kept whole, and dated by its first row. If the groups all start at about the same time, each fold instead
    tests the later rows of some groups, and trains on the earlier rows of the other groups.
    """
    if groups is not None:
        starts = np.full(groups.max() + 1, np.inf)
        np.minimum.at(starts, groups, times)
        if len(np.unique(starts[groups])) <= n_folds:
            for early, others in zip(time_folds(times, None, n_folds), group_folds(groups, n_folds, 0), strict=False):
                yield Fold(early.train & others.train, ~early.train & others.test)
            return
        times = starts[groups]
    if len(distinct := np.unique(times)) < 2:
        raise InputError("All rows have the same time, so no later rows can be held out.")
    cuts = np.quantile(times, np.linspace(_FIRST_TRAINING_SHARE, 1, n_folds + 1)[:-1], method="higher")
    for start, stop in pairwise([*np.unique(np.maximum(cuts, distinct[1])), np.inf]):
        yield Fold(times < start, (times >= start) & (times < stop))
