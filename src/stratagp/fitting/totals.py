"""Making the predicted means of a positive target add up to its total.

The mean of such a target depends on a long tail that few rows show, so a fit can get the quantiles right and still miss
the total.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from stratagp.common.errors import FitWarning
from stratagp.common.messages import quoted
from stratagp.common.shapes import Cells, PerOutput
from stratagp.core.batch import Batch
from stratagp.encoding.target_scale import TargetScale
from stratagp.fitted import FittedModel
from stratagp.fitted.held_out import HeldOut

_MOST_ROWS = 10_000


class _Misses(NamedTuple):
    """The share of each target's total by which its predicted means are too large, and the standard error of that."""

    shares: PerOutput
    stds: PerOutput

    @classmethod
    def of(cls, means: Cells, rows: Batch, scale: TargetScale) -> "_Misses":
        y, weight = scale.clipped(scale.to_units(rows.y)), rows.weight[:, None] * rows.observed
        errors, totals = weight * (means.reshape(y.shape) - y), np.sum(weight * y, axis=0)
        totals = np.where(totals > 0, totals, np.inf)
        return cls(errors.sum(axis=0) / totals, np.hypot.reduce(errors, axis=0) / totals)

    @property
    def are_clear(self) -> Bool[np.ndarray, " outputs"]:
        """Whether each miss exceeds both 15% and two standard errors."""
        return np.abs(self.shares) > np.maximum(0.15, 2 * self.stds)


def warn_of_drift(fitted: FittedModel, predicted: HeldOut, rows: Batch) -> None:
    """Warn if the forecasts of a positive target, each made from earlier rows alone, clearly missed its total."""
    scale, rows = fitted.numbers.scale, rows.take(slice(_MOST_ROWS))
    if fitted.held_out_unit != "later rows" or scale.bounds is None:
        return
    misses = _Misses.of(fitted.held_out_distribution(predicted, np.arange(len(rows.x))).mean, rows, scale)
    for output in np.flatnonzero(misses.are_clear & (scale.bounds.low >= 0)):
        warnings.warn(
            f"The target {quoted(fitted.targets.names[output])} drifts over time: forecasts from earlier rows add up "
            f"to {1 + misses.shares[output]:.0%} of its total. Later forecasts may be off by as much.",
            FitWarning,
            stacklevel=6,
        )


def with_calibrated_totals(fitted: FittedModel, rows: Batch) -> FittedModel:
    """Rescale each target that runs from zero upwards, so that its means at these training rows add up to its total.

    A target with no pile of values at zero is rescaled only if the miss is clear. The chance of a zero stays as it is.

    The means are the finished model's. Held-out ones may cover only some of the rows, whose total a few large values
    decide, and they come from other members than those that will predict.
    """
    scale, rows = fitted.numbers.scale, rows.subset(_MOST_ROWS)
    if (bounds := scale.bounds) is None or not np.any(is_positive := (bounds.low == 0) & np.isinf(bounds.high)):
        return fitted
    misses = _Misses.of(fitted.means(rows.x), rows, scale)
    is_piled = bounds.is_piled & np.any(rows.observed * (scale.to_units(rows.y) < 0), axis=0)
    # The correction is shrunk by the miss's sampling error, and by 1%, since so small a correction would move precise
    # predictions out of their intervals.
    doubt = misses.stds**2 * (1 - len(rows.x) / (fitted.n_rows or len(rows.x))) + 0.01**2
    trust = is_positive * (is_piled | misses.are_clear) * misses.shares**2 / (misses.shares**2 + doubt)
    factor = np.clip(1 + misses.shares, 0.25, 4) ** -trust
    stretched = replace(scale, centre=factor * scale.centre, scale=factor * scale.scale)
    return replace(fitted, targets=replace(fitted.numbers, scale=stretched))
