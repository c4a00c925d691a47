"""How much of a plan can be carried out in a given time."""

import time
from dataclasses import replace

import numpy as np

from stratagp.core.batch import Batch
from stratagp.core.linalg import inverse_factor
from stratagp.fitting import policy
from stratagp.fitting.policy import Candidate, Plan
from stratagp.gp.experts import expert_sizes

_TRIAL_ROWS = 512
# The kernel's value for a pair of rows costs about this many operations, beside those for each feature.
_KERNEL_COST = 300
_FEWEST_STEPS, _FEWEST_ROWS = 40, 256


def _operations(n_rows: int, width: int, n_factors: int) -> float:
    """For the covariance of some rows, its factors, and their inverses."""
    return n_rows**2 * (2 / 3 * n_rows * n_factors + 3 * width + _KERNEL_COST)


def _seconds_per_operation() -> float:
    identity, start = np.eye(_TRIAL_ROWS, dtype=np.float32), time.perf_counter()
    inverse_factor(identity)
    return (time.perf_counter() - start) / (2 / 3 * _TRIAL_ROWS**3)


def affordable(plan: Plan, rows: Batch, n_classes: int, seconds: float) -> tuple[Plan, int, float]:
    """The candidates and the number of rows that there is time for, and the share of the time that training may take.

    Rows count for more, so candidates are given up first. Without a sparse lead, one of them always stays.
    """
    budget = seconds / min(_seconds_per_operation() for _ in range(3)) / rows.y.shape[1]

    def costs(candidates: tuple[Candidate, ...], n_rows: int) -> np.ndarray:
        """Of the least training, and of the conditioning."""
        (n_experts, size), n_runs, total = expert_sizes(n_rows), policy.n_folds(n_rows), np.zeros(2)
        n_runs += n_rows < policy.FEWEST_ROWS_TO_SPARE
        for place, candidate in enumerate(candidates):
            width = rows.x.shape[1] * (plan.n_ramps if candidate.view == "steps" else 1)
            n_factors, n_sweeps = (n_classes if n_classes > 2 else 1, 2) if candidate.sites == "probit" else (1, 1)
            # A step needs a gradient too.
            step = 2 * _operations(min(n_rows, plan.training.block_rows), width, n_factors)
            conditioning = (1 if place else 2) * n_experts * _operations(size, width, n_factors * n_sweeps)
            total += n_runs * np.array([_FEWEST_STEPS * step, conditioning])
        return total

    candidates, n_rows = plan.candidates, len(rows.x)
    while costs(candidates, n_rows).sum() > budget and (len(candidates) > 1 or n_rows > _FEWEST_ROWS):
        candidates, n_rows = (candidates[:-1], n_rows) if len(candidates) > 1 else (candidates, int(0.9 * n_rows))
    if plan.has_sparse and n_rows < min(len(rows.x), policy.SMALL_TABLE_ROWS):
        candidates = ()
    return replace(plan, candidates=candidates), n_rows, max(1 - costs(candidates, n_rows)[1] / (budget or 1), 0.1)
