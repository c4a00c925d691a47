"""Judging lifetimes, of which some are known only to be longer than the time for which they were watched."""

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Column
from stratagp.core.arrays import row_blocks
from stratagp.encoding.target_columns import Measurements

_MOST_FAILURES = 2000


def concordant_pairs(lifetimes: Measurements, predicted: Column, weight: Column) -> tuple[float, float]:
    """Return the two sums of Harrell's concordance index.

    They are the weight of the pairs that are predicted in the right order, and that of all whose order is known.
    """
    times, is_running = lifetimes.values[:, 0], lifetimes.censoring[:, 0] > 0
    failed = np.flatnonzero(~is_running & ~np.isnan(times))
    failed, right, pairs = failed[:: max(-(-len(failed) // _MOST_FAILURES), 1)], 0.0, 0.0
    for rows in (failed[block, None] for block in row_blocks(len(failed), 64)):
        outlasts = ((times > times[rows]) | ((times == times[rows]) & is_running)) * weight * weight[rows]
        right, pairs = right + np.sum(outlasts * (1 + np.sign(predicted - predicted[rows]))) / 2, pairs + outlasts.sum()
    return right, pairs


def kaplan_meier(failed: Float[np.ndarray, " steps"], running: Float[np.ndarray, " steps"]) -> Column:
    """Return the share that survives each step, from the numbers that failed and were last seen running in each."""
    return np.cumprod(1 - failed / np.maximum(np.cumsum((failed + running)[::-1])[::-1], 1))
