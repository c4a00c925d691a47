"""Assesses a regressor on rows whose targets are known."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.shapes import Cells
from stratagp.encoding.target_columns import Measurements
from stratagp.encoding.targets import Amounts, Counts
from stratagp.fitted.opening import SavedModel
from stratagp.models import PredictiveDistribution
from stratagp.reports.assessment.base import Assessment, warn_of_missing
from stratagp.reports.scores import Totals

_HAIR = 1e-9  # a tiny step below a limit, in standard deviations


class _Summaries(NamedTuple):
    mean: Cells
    start: Cells  # the predicted CDF just below each target, and `end` at it. See `_stretches`
    end: Cells
    log_probs: Float[np.ndarray, " rows"]


class NumberAssessment(Assessment):
    """A regressor's predictions for rows whose targets are known, as `assess` returns them.

    Its arrays have the shape (rows, outputs), even for one target.
    """

    def __init__(self, model: SavedModel, X: Any, y: Any, most_rows: int | None = None, event: Any = None) -> None:
        fitted = model.fitted
        x = fitted.encode(X)
        values, censoring = fitted.numbers.align(y, len(x), event)
        has_target = ~np.isnan(values).all(axis=1)
        warn_of_missing(has_target)
        super().__init__(model, X, x, has_target, most_rows)
        self.y: Cells = values[self.rows]
        self.censoring: Cells = censoring[self.rows]
        self.distribution = fitted.distribution(self.x_with_gaps)

    def _use_held_out(self, found: Bool[np.ndarray, " rows"], places: Int[np.ndarray, " found"]) -> None:
        self.y, self.censoring = self.y[found], self.censoring[found]
        self.distribution = self.distribution_at(np.arange(len(places)))

    @property
    def is_of_training_rows(self) -> bool:
        """Whether these are the training rows. Targets are compared too, since a new batch may repeat the inputs."""
        if (kept := self.training.coreset) is None or kept.n_left_out:
            return super().is_of_training_rows
        # In float32, so that a result still matches after a trip through a text file.
        is_known = np.isin(self.y.astype(np.float32), kept.targets.astype(np.float32)).any(axis=1)
        return super().is_of_training_rows and bool(is_known.mean() > 0.5)

    @property
    def exact(self) -> Cells:
        """The targets, with NaN for those that are only limits."""
        return Measurements(self.y, self.censoring).exact

    def _stretches(self, block: PredictiveDistribution, rows: slice) -> tuple[Cells, Cells]:
        """Return the ends of the range of predicted CDF values that each target covers.

        They are equal for an exact value, and differ for counts, rounded values, limits, and values on a bound.
        """
        y, sides, bounds = self.y[rows], self.censoring[rows], self.fitted.numbers.scale.bounds
        below = block.cdf(y).reshape(y.shape)
        if type(self.fitted.targets) is Counts:
            return block.cdf(y - 1).reshape(y.shape), below
        if (step := self.fitted.numbers.scale.step) is not None and not sides.any():
            return block.cdf(y - step).reshape(y.shape), below
        if isinstance(self.fitted.targets, Amounts):
            return np.where(y > 0, below, 0), below
        if bounds is not None:
            sides = np.where(sides, sides, 1.0 * (y == bounds.high) - (y == bounds.low))
        if (sides > 0).any():
            just_under = y - _HAIR * self.fitted.numbers.scale.scale * (sides > 0)
            below = block.cdf(just_under).reshape(y.shape)
        return np.where(sides < 0, 0, below), np.where(sides > 0, 1, below)

    @cached_property
    def _summaries(self) -> _Summaries:
        # Block by block, so that a large table passes through the model only once.
        parts = []
        for rows, block in self.distribution.blocks():
            y = self.y[rows]
            parts.append(
                (
                    block.mean.reshape(y.shape),
                    *self._stretches(block, rows),
                    block.log_prob(Measurements(y, self.censoring[rows])),
                )
            )
        return _Summaries(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def mean(self) -> Cells:
        return self._summaries.mean

    @property
    def levels(self) -> Cells:
        """The predicted CDF at each target, which is uniform from 0 to 1 if the model is right.

        A target that covers a range of CDF values, as a count does, gets a random point in that range.
        """
        _, start, end, _ = self._summaries
        return start + np.random.default_rng(0).random(start.shape) * (end - start)

    @property
    def tails(self) -> Cells:
        """The chance of a value at least as far out as each target, on its own side."""
        return np.minimum(self._summaries.end, 1 - self._summaries.start)

    @property
    def log_probs(self) -> Float[np.ndarray, " rows"]:
        return self._summaries.log_probs

    def interval(self, rows: Int[np.ndarray, " some"]) -> tuple[Float[np.ndarray, "some outputs"], ...]:
        """Return the lower and the upper ends of the 90% intervals of some of the rows."""
        return tuple(end.reshape(len(rows), -1) for end in self.distribution_at(rows).interval(0.9))

    def distribution_at(self, rows: Int[np.ndarray, " some"]) -> PredictiveDistribution:
        if self.held_out_places is None:
            return self.fitted.distribution(self.x_with_gaps[rows])
        assert self.training.held_out is not None
        return self.fitted.held_out_distribution(self.training.held_out, self.held_out_places[rows])

    def coverage(self, level: float = 0.9, output: int | slice = slice(None)) -> float:
        levels = self.levels[:, output][~np.isnan(self.y[:, output])]
        return float(np.mean(np.abs(levels - 0.5) <= level / 2))

    def rmse(self, output: int | slice = slice(None), predicted: float | Cells | None = None) -> float:
        return float(np.sqrt(np.nanmean(self.errors(predicted)[:, output] ** 2)))

    def errors(self, predicted: float | Cells | None = None) -> Cells:
        """Return the observed minus the predicted values. An angle's error is measured the shorter way round."""
        return self.fitted.numbers.scale.nearest(self.exact - (self.mean if predicted is None else predicted), 0)

    @property
    def is_covered(self) -> Float[np.ndarray, " rows"]:
        return np.mean(np.abs(self.levels - 0.5) <= 0.45, axis=1, where=~np.isnan(self.y))

    @property
    def outputs(self) -> list[int]:
        """The indices of the targets that have at least one value in these rows."""
        return np.flatnonzero(~np.isnan(self.y).all(axis=0)).tolist()

    def some_outputs(self, most: int) -> list[int]:
        """Return up to `most` of the `outputs`, evenly spaced, as suits the points of a curve."""
        outputs = self.outputs
        return [outputs[round(place)] for place in np.linspace(0, len(outputs) - 1, min(most, len(outputs)))]

    def totals(self) -> Totals:
        present = ~np.isnan(self.y)
        return {
            "rows": np.array(len(self.y)),
            "log_probs": self.log_probs.sum(),
            "cells": present.sum(axis=0),
            "exact_cells": np.sum(~np.isnan(self.exact), axis=0),
            "squared_errors": np.nansum(self.errors() ** 2, axis=0),
            "covered": np.sum(present & (np.abs(self.levels - 0.5) <= 0.45), axis=0),
        }
