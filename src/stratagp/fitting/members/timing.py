"""How large a pool can be fitted in a given time."""

import time

import numpy as np

from stratagp.common.shapes import Rows
from stratagp.core.linalg import inverse_factor
from stratagp.fitting.inducing import SMALL_TABLE_ROWS
from stratagp.fitting.members.evidence import MOST_STEPS
from stratagp.fitting.members.experts import expert_sizes
from stratagp.models.kriging import BLOCK_ROWS
from stratagp.models.views import View

_TRIAL_ROWS = 1024
# The kernel's value for a pair of rows costs about this many operations, beside those for each feature.
_KERNEL_COST = 300


def _operations(n_rows: int, width: int) -> float:
    """For the covariance of some rows, its factor, and the inverse of that."""
    return n_rows**2 * (2 / 3 * n_rows + 3 * width + _KERNEL_COST)


def _seconds_per_operation() -> float:
    identity, start = np.eye(_TRIAL_ROWS, dtype=np.float32), time.perf_counter()
    inverse_factor(identity)
    return (time.perf_counter() - start) / (2 / 3 * _TRIAL_ROWS**3)


def affordable(views: list[View], x: Rows, n_refits: int, seconds: float) -> tuple[list[View], int]:
    """The views and the number of rows that there is time for. Rows count for more, so views are given up first."""
    budget = seconds / min(_seconds_per_operation() for _ in range(3))

    def cost(view: View, n_rows: int) -> float:
        width, (n_experts, size) = view(x[:1]).stationary.shape[1], expert_sizes(n_rows)
        # A step of the kernel's fit needs a gradient too.
        fitting = 4 * MOST_STEPS * _operations(min(n_rows, BLOCK_ROWS), width)
        return fitting + (1 + n_refits) * n_experts * _operations(size, width)

    for count in range(len(views), 0, -1):
        if sum(cost(view, len(x)) for view in views[:count]) <= budget:
            return views[:count], len(x)
    n_rows = len(x)
    while (n_rows := int(0.9 * n_rows)) > SMALL_TABLE_ROWS:
        if cost(views[0], n_rows) <= budget:
            return views[:1], n_rows
    return [], 0
