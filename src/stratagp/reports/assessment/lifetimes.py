"""Assesses a model of lifetimes on units of which some were still running."""

import numpy as np

from stratagp.common.shapes import Column
from stratagp.encoding.target_columns import Measurements
from stratagp.fitted.survival import concordant_pairs, kaplan_meier
from stratagp.reports.assessment.numbers import NumberAssessment
from stratagp.reports.scores import Totals, level_survival

_N_LEVELS = 200


class LifetimeAssessment(NumberAssessment):
    @property
    def is_running(self) -> np.ndarray:
        return self.censoring[:, 0] > 0

    def _by_level(self) -> Totals:
        """Return histograms of the predicted CDF at each unit's time, for the failed and for the running units.

        If the model is right, the CDF at the true lifetimes is uniform. A running unit gives a lower limit for its
        value.
        """
        levels = np.where(self.is_running, self._summaries.start[:, 0], self.levels[:, 0])
        bins = np.minimum((levels * _N_LEVELS).astype(int), _N_LEVELS - 1)
        failed, running = (np.bincount(bins, own, _N_LEVELS) for own in (~self.is_running, self.is_running))
        return {"failed_by_level": failed, "running_by_level": running}

    def coverage(self, level: float = 0.9, output: int | slice = slice(None)) -> float:
        survival = np.r_[1, level_survival(self._by_level())]
        return float(
            np.subtract(*np.interp([(1 - level) / 2, (1 + level) / 2], np.linspace(0, 1, len(survival)), survival))
        )

    def observed_survival(self, rows: np.ndarray) -> tuple[Column, Column]:
        """Return the Kaplan–Meier curve of some rows: times from zero on, and the share that survives each."""
        times, places = np.unique(self.y[rows, 0], return_inverse=True)
        failed, running = (np.bincount(places, own[rows]) for own in (~self.is_running, self.is_running))
        return np.r_[0, times], np.r_[1, kaplan_meier(failed, running)]

    def failures(self) -> tuple[int, float]:
        """Return how many units failed, and how many failures the model expects while the units were observed."""
        return int(np.sum(~self.is_running)), float(-np.log1p(-self._summaries.start.clip(0, 1 - 1e-9)).sum())

    def totals(self) -> Totals:
        lifetimes, ones = Measurements(self.y, self.censoring), np.ones(len(self.y))
        concordant, pairs = np.array(concordant_pairs(lifetimes, self.distribution.quantile(0.5), ones))
        return super().totals() | self._by_level() | {"concordant": concordant, "pairs": pairs}
