"""Calibrating the total of a positive target, whose mean depends on tails that few rows show."""

import warnings
from dataclasses import replace

import numpy as np

from stratagp.common.errors import FitWarning
from stratagp.common.messages import quoted
from stratagp.core.batch import Batch
from stratagp.fitted import FittedModel
from stratagp.fitted.held_out import HeldOut


def with_calibrated_totals(fitted: FittedModel, predicted: HeldOut, held_out: Batch) -> FittedModel:
    """Rescale a target with many zeros so that its held-out means add up to its total. Its zeros keep their chance.

    For any other positive target, warn if the means miss the total by 15% and by two standard errors.
    """
    scale, rows = fitted.numbers.scale, held_out.take(slice(10_000))
    if (bounds := scale.bounds) is None:
        return fitted
    unclipped, weight = scale.to_units(rows.y), rows.weight[:, None] * rows.observed
    y = scale.clipped(unclipped)
    errors = weight * (fitted.held_out_distribution(predicted, np.arange(len(y))).mean.reshape(y.shape) - y)
    totals = np.sum(weight * y, axis=0)
    totals = np.where((bounds.low >= 0) & (totals > 0), totals, np.inf)
    misses, stds = errors.sum(axis=0) / totals, np.hypot.reduce(errors, axis=0) / totals
    is_piled = np.any(weight * (unclipped < 0), axis=0) & bounds.is_piled & (bounds.low == 0) & np.isinf(bounds.high)
    for output in np.flatnonzero(~is_piled & (np.abs(misses) > np.maximum(0.15, 2 * stds))):
        warnings.warn(
            f"On held-out rows, the means of {quoted(fitted.targets.names[output])} add up to "
            f"{1 + misses[output]:.0%} of its total. Sums of predictions may be off by as much.",
            FitWarning,
            stacklevel=6,
        )
    # The correction is shrunk by the miss's sampling error, and by 1%, since so small a correction would move precise
    # predictions out of their intervals.
    doubt = stds**2 * (1 - len(y) / (fitted.n_rows or len(y))) + 0.01**2
    factor = np.clip(1 + misses, 0.25, 4) ** -(is_piled * misses**2 / (misses**2 + doubt))
    stretched = replace(scale, centre=factor * scale.centre, scale=factor * scale.scale)
    return replace(fitted, targets=replace(fitted.numbers, scale=stretched))
