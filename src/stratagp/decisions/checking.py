"""Cross-validation of an outcome's model, with the hyperparameters refitted in every fold."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from stratagp.core.runtime import one_blas_thread
from stratagp.decisions.history import History
from stratagp.decisions.space import Column
from stratagp.encoding.folds import group_folds

_N_FOLDS, _N_FOLDS_OF_MANY, _MANY_RUNS = 8, 4, 40
# The inputs count as having an effect if the model beats a constant prediction by this many standard errors, and
# removes at least this share of its squared error.
_LEAST_STANDARD_ERRORS, _LEAST_EXPLAINED = 1.28, 0.15


class HeldOut(NamedTuple):
    """Measured results, with their predicted means and intervals from the other folds, in the user's units."""

    runs: Int[np.ndarray, " some"]
    measured: Column
    mean: Column
    lower: Column
    upper: Column
    constant: Column  # The mean result in the other folds, which is the baseline prediction.

    @property
    def _gains(self) -> Column:
        """For each run, how much smaller the model's squared error is than the constant prediction's."""
        return (self.measured - self.constant) ** 2 - (self.measured - self.mean) ** 2

    @property
    def explained(self) -> float:
        """The share of the constant prediction's squared error that the model removes, like R²."""
        return float(self._gains.sum() / (np.sum((self.measured - self.constant) ** 2) or 1))

    @property
    def shows_effect(self) -> bool:
        """Whether the inputs explain more of the results than chance would."""
        is_clear = self._gains.sum() > _LEAST_STANDARD_ERRORS * self._gains.std() * np.sqrt(len(self.runs))
        return bool(is_clear and self.explained > _LEAST_EXPLAINED)

    @property
    def n_covered(self) -> int:
        """The number of results that lie inside their intervals."""
        return int(np.sum((self.lower <= self.measured) & (self.measured <= self.upper)))


def cross_fit(history: History, index: int, level: float) -> HeldOut:
    """Predict each fold of an outcome's results from a model that is fitted to the other folds alone.

    `index` is the outcome's index, and `level` is the probability of the intervals.
    """
    belief, modeller, y = history.belief(index), history.modeller(index), history.results[:, index]
    runs = np.flatnonzero(~np.isnan(y) & ~history.is_misplaced) if belief.is_binary else belief.runs
    codes, sides, y = history.codes[runs], history.censoring[runs, index], y[runs]
    predicted, constant = np.empty((4, len(runs))), np.empty(len(runs))
    n_folds = _N_FOLDS if len(runs) <= _MANY_RUNS else _N_FOLDS_OF_MANY
    for train, test in group_folds(np.arange(len(runs)), n_folds, history.seed):
        predicted[:, test] = constant[test] = y[train].mean() if train.any() else y.mean()
        if len(set(y[train])) > 1:
            with one_blas_thread():
                fold = modeller(codes[train], y[train], sides[train])
            predicted[:, test] = fold.distribution(history.space.features(codes[test])[None]).summary(level)
    mean, _, lower, upper = predicted
    # If a result is beyond a detection limit and so is its prediction, the error counts as zero.
    measured = np.where(sides * (mean - y) > 0, mean, y)
    return HeldOut(runs, measured, mean, lower, upper, constant)
