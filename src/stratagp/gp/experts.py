"""The mean of a GP on any number of rows: one exact GP, or for a large table overlapping local ones."""

import math
from contextlib import suppress
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Cells, Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.parameters import replace
from stratagp.gp.kernel import (
    TILE_CELLS,
    Features,
    Hyperparameters,
    InputMap,
    Matrix,
    PlainPart,
    distance_factors,
    matern,
    squared_distances,
)
from stratagp.gp.sites import SiteRule, Sites, settled
from stratagp.gp.solution import Normals, Solution

MOST_DENSE_ROWS, _EXPERT_ROWS = 3072, 1536
# Few rows are quick either way, and in float64 a change of units leaves the fit as it was.
_MOST_FLOAT64_ROWS = 512
_MOST_DIVIDED_ROWS = 5000
# A cell has about this share of its expert's rows. The others surround it.
_CELL_SHARE = 0.55
# An expert has a say only well inside the rows that it holds.
_GATE_SHARE = 0.2


class LocalExperts(PlainPart):
    """Each expert holds the rows of x nearest to its centre, and some way into its neighbours' cells."""

    inputs: InputMap
    smoothness: float = eqx.field(static=True)
    inverse_lengthscales: Float[np.ndarray, " stationary"]
    x: Rows
    centres: Float[np.ndarray, "experts stationary"]
    # How much further than the nearest centre, in squared distance, an expert's own may be for it to have a say.
    reach: Float[np.ndarray, " experts"]
    rows: Int[np.ndarray, "experts size"]
    coefficients: Float[np.ndarray, "experts size outputs"]
    slopes: Float[np.ndarray, "experts linear outputs"]
    intercepts: Float[np.ndarray, "experts outputs"]
    prepared: tuple[Float[np.ndarray, "_ size"], ...] | None = None  # each expert's distance factors

    def prepare(self, dtype: str = "float64") -> Self:
        """With the work done that does not depend on new rows. The kernel's values are then computed in `dtype`."""
        if self.prepared:
            return self

        def factors(x: Rows) -> Matrix:
            return distance_factors(self.inputs(x).stationary * self.inverse_lengthscales)[1].astype(dtype)

        right = by_blocks(factors, self.x, 8192)
        return replace(self, prepared=tuple(right[rows].T.copy() for rows in self.rows))

    def affine(self, gain: float, bias: Cells, mixing: Float[np.ndarray, "outputs new"]) -> Self:
        """The experts of gain × f × mixing + bias."""
        coefficients, slopes, intercepts = (
            gain * part @ mixing for part in (self.coefficients, self.slopes, self.intercepts)
        )
        return replace(self, coefficients=coefficients, slopes=slopes, intercepts=intercepts + bias)

    def gated(self, x: Rows) -> tuple[Matrix, Matrix, Float[np.ndarray, "rows experts"]]:
        """The rows' distance factors and linear features, and each expert's share, which fades across its border."""
        stationary, linear = self.inputs(x)
        distances = squared_distances(scaled := stationary * self.inverse_lengthscales, self.centres)
        gates = np.maximum(1 - (distances - distances.min(axis=1, keepdims=True)) / self.reach, 0) ** 2
        return distance_factors(scaled)[0], linear, gates / gates.sum(axis=1, keepdims=True)

    def of_expert(self, expert: int, left: Matrix, linear: Matrix) -> Cells:
        assert self.prepared is not None
        right = self.prepared[expert]
        values = matern(left.astype(right.dtype) @ right, self.smoothness) @ self.coefficients[expert].astype(
            right.dtype
        )
        return values + linear @ self.slopes[expert] + self.intercepts[expert]

    def __call__(self, x: Rows) -> Cells:
        ready, (left, linear, gates) = self.prepare(), self.gated(x)
        # A wide product repays longer tiles.
        step = max(TILE_CELLS // self.rows.shape[1], 32, min(left.shape[1], 128))
        mean = np.zeros((len(x), self.intercepts.shape[1]))
        for expert in np.flatnonzero(gates.any(axis=0)).tolist():
            served = np.flatnonzero(gates[:, expert])
            for rows in np.split(served, range(step, len(served), step)):
                mean[rows] += gates[rows, expert, None] * ready.of_expert(expert, left[rows], linear[rows])
        return mean


class Conditioned(NamedTuple):
    experts: LocalExperts
    sites: Sites  # as their rule has left them
    left_out: Normals  # of f at each row, given the other rows of its expert


def expert_sizes(n_rows: int) -> tuple[int, int]:
    """The number of experts, and of the rows that each holds."""
    if n_rows <= MOST_DENSE_ROWS:
        return 1, n_rows
    return math.ceil(n_rows / (_CELL_SHARE * _EXPERT_ROWS)), _EXPERT_ROWS


def _even_centres(points: Rows, count: int) -> Float[np.ndarray, "count width"]:
    """By halving along the principal axis. Unlike those of k-means, the cells hold about equally many points."""
    centre = points.mean(axis=0)
    if count == 1:
        return centre[None]
    centred, axis = points - centre, np.ones(len(centre))
    for _ in range(10):
        axis = centred.T @ (centred @ axis) / (np.linalg.norm(axis) or 1)
    low, high = np.split(points[np.argsort(centred @ axis)], [len(points) * (count // 2) // count])
    return np.vstack([_even_centres(low, count // 2), _even_centres(high, count - count // 2)])


def _solved(
    kernel: Hyperparameters, scaled: Features, sites: Sites, rule: SiteRule | None, n_sweeps: int
) -> tuple[Sites, list[Solution]]:
    if len(sites) > _MOST_FLOAT64_ROWS and kernel.suits_float32(scaled, sites.noise(kernel).min(axis=0)):
        with suppress(np.linalg.LinAlgError):
            return settled(kernel.upper_triangle(scaled.astype(np.float32)), kernel, sites, rule, n_sweeps)
    return settled(kernel.upper_triangle(scaled), kernel, sites, rule, n_sweeps)


def condition(
    inputs: InputMap, kernel: Hyperparameters, x: Rows, sites: Sites, rule: SiteRule | None = None, n_sweeps: int = 2
) -> Conditioned:
    """For sites whose targets have an axis for the outputs."""
    (n_experts, size), centres = expert_sizes(len(x)), np.zeros((1, len(kernel.inverse_lengthscales)))

    def places(x: Rows) -> Matrix:
        return inputs(x).stationary * kernel.inverse_lengthscales

    distances = np.zeros((len(x), 1))
    if n_experts > 1:
        centres = _even_centres(places(x[:: math.ceil(len(x) / _MOST_DIVIDED_ROWS)]), n_experts)
        distances = by_blocks(lambda x: squared_distances(places(x), centres), x)
    margins = distances - distances.min(axis=1, keepdims=True)
    held: Int[np.ndarray, "experts size"] = np.argsort(margins, axis=0, kind="stable")[:size].T
    reach = np.maximum(_GATE_SHARE * np.take_along_axis(margins.T, held, axis=1).max(axis=1), 1e-6)

    sites, left_out = sites.take(np.arange(len(x))), Normals(*np.full((2, *sites.targets.shape), np.nan))
    solved, slopes = np.zeros((*held.shape, sites.targets.shape[1])), []
    for expert, rows in enumerate(held):
        scaled = kernel.scaled(inputs(x[rows]))
        own, solutions = _solved(kernel, scaled, sites.take(rows), rule and rule.take(rows), n_sweeps)
        solved[expert], (mean, variance) = (
            np.hstack([each.coefficients for each in solutions]),
            own.leave_one_out(solutions),
        )
        sites.put(rows, own)
        slopes.append(scaled.linear.T @ solved[expert])
        in_cell = margins[rows, expert] == 0
        left_out.mean[rows[in_cell]] = mean[in_cell]
        left_out.variance[rows[in_cell]] = np.maximum(variance - own.noise(kernel).T, 0)[in_cell]
    experts = LocalExperts(
        *(inputs, kernel.smoothness, kernel.inverse_lengthscales, x, centres, reach, held.astype(np.int32)),
        *(kernel.variance * solved, np.sqrt(kernel.linear_variances)[:, None] * np.array(slopes), solved.sum(axis=1)),
    )
    # A crowded cell has rows that its expert does not hold.
    if len(unheld := np.flatnonzero(np.isnan(left_out.mean[:, 0]))):
        left_out.mean[unheld], left_out.variance[unheld] = experts(x[unheld]), np.nanmean(left_out.variance, axis=0)
    return Conditioned(experts, sites, left_out)
