"""Conditioning a member on all rows: one exact GP, or for a large table overlapping local ones."""

import math

import numpy as np
from jaxtyping import Int

from stratagp.common.shapes import Cells
from stratagp.core.linalg import inverse_factor
from stratagp.models.building import cluster_centres
from stratagp.models.kriging import Hyperparameters, Observations
from stratagp.models.members import TILE_CELLS, Matrix, Member, distance_factors, matern, squared_distances
from stratagp.models.views import View

_MOST_EXACT_ROWS = 6144
_EXPERT_ROWS = 3072
_MOST_CLUSTERED_ROWS = 5000
# A cell has about this share of its expert's rows. The others surround it.
_CELL_SHARE = 0.55
# An expert has a say only well inside the rows that it holds.
_GATE_SHARE = 0.2


def _solve(kernel: Hyperparameters, rows: Observations) -> tuple[Cells, Cells]:
    """K⁻¹ y, and the mean that each row would get from the others."""
    scaled = kernel.scaled(rows.features)
    noise, dtype = kernel.noise_and_dtype(rows, scaled)
    (left, right), linear, y = distance_factors(scaled.stationary), scaled.linear.astype(dtype), rows.y.astype(dtype)
    covariance: Matrix = np.zeros((len(y), len(y)), dtype)
    step = max(TILE_CELLS // len(y), 64)
    for start in range(0, len(y), step):
        # The factorisation reads only this triangle.
        tile = slice(start, start + step)
        r2 = (left[tile] @ right[start:].T).astype(dtype)
        covariance[tile, start:] = kernel.variance * matern(r2, kernel.smoothness) + linear[tile] @ linear[start:].T + 1
        if kernel.group_variance:
            covariance[tile, start:] += kernel.group_variance * rows.take(tile).share_group(
                rows.take(slice(start, None))
            )
    covariance[np.diag_indices(len(y))] += noise
    whitener = inverse_factor(covariance)
    solved = (whitener.T @ (whitener @ y)).astype(np.float64)
    return solved, rows.y - solved / np.einsum("ij,ij->j", whitener, whitener)[:, None]


def expert_sizes(n_rows: int) -> tuple[int, int]:
    """The number of experts, and of the rows that each holds."""
    return (
        (1, n_rows) if n_rows <= _MOST_EXACT_ROWS else (math.ceil(n_rows / (_CELL_SHARE * _EXPERT_ROWS)), _EXPERT_ROWS)
    )


def condition(view: View, kernel: Hyperparameters, rows: Observations, seed: int) -> tuple[Member, Cells]:
    """The member, and its leave-one-out means. Those are NaN for the few rows that no expert holds."""
    scaled, (n_experts, size) = kernel.scaled(rows.features).stationary, expert_sizes(len(rows.y))
    centres = scaled[:1] if n_experts == 1 else cluster_centres(scaled[:_MOST_CLUSTERED_ROWS], n_experts, seed)
    distances = squared_distances(scaled, centres)
    margins, nearest = distances - distances.min(axis=1, keepdims=True), distances.argmin(axis=1)
    held: Int[np.ndarray, "experts size"] = np.argsort(margins, axis=0, kind="stable")[:size].T
    reach = np.maximum(_GATE_SHARE * np.take_along_axis(margins.T, held, axis=1).max(axis=1), 1e-6)

    solved, held_out = np.zeros((*held.shape, rows.y.shape[1])), np.full(rows.y.shape, np.nan)
    slopes = np.zeros((len(held), len(kernel.linear_variances), rows.y.shape[1]))
    for expert, chosen in enumerate(held):
        solved[expert], means = _solve(kernel, rows.take(chosen))
        slopes[expert] = kernel.linear_variances[:, None] * (rows.features.linear[chosen].T @ solved[expert])
        in_cell = nearest[chosen] == expert
        held_out[chosen[in_cell]] = means[in_cell]
    member = Member(
        view,
        kernel.smoothness,
        kernel.inverse_lengthscales,
        centres,
        reach,
        held.astype(np.int32),
        kernel.variance * solved,
        slopes,
        solved.sum(axis=1),
    )
    return member, held_out
