"""Predicting with members. All that does not depend on the new rows is worked out once, and stored by expert."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import row_blocks
from stratagp.core.linalg import left_factor, right_factor
from stratagp.core.parts import map_leaves
from stratagp.gp.deep.algebra import gathered
from stratagp.gp.deep.columns import Basis, Columns
from stratagp.gp.deep.division import Cells, nonzero_gates
from stratagp.gp.deep.experts import first, variance, whitener
from stratagp.gp.deep.kernel import SHIFT, matern_terms, prior_variance, with_constant
from stratagp.gp.deep.layers import STEP_WEIGHT, looked_up, propagate, shared_steps
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import least_noise
from stratagp.gp.deep.weights import Weights
from stratagp.gp.kernel import TILE_CELLS

Gates = Float[np.ndarray, "members rows experts"]
LastLayer = Float[np.ndarray, "*members rows outputs+1"]  # its mean, and then its variance

# Up to this many rows, NumPy's overhead exceeds its arithmetic, so all members share each call.
FEW_ROWS = 8


class Marginals(NamedTuple):
    """Each member's prediction. For classes, f holds their logits."""

    mean: Float[np.ndarray, "members rows outputs"]  # of f
    variance: Float[np.ndarray, "members rows 1"]  # of f
    noise: Float[np.ndarray, "members rows 1"]  # the variance of a new measurement around f


class Queries(NamedTuple):
    """New rows' features, arranged so that an expert can evaluate its kernel by a few matrix products.

    Most inputs of the Matérn 1/2 term are the same for all members. They are held once, in `shared`, and each expert
    applies its own scales to them.
    """

    shared: Float[np.ndarray, "rows shared"]  # see `shared_steps`
    # The `left_factor` of the smooth features and of the other step features, the linear features with the constant,
    # the amplitude, and the prior variance. One array takes less time to gather than five.
    own: Float[np.ndarray, "*members rows own"]


class ReadyExperts(NamedTuple):
    """The matrices with which one or several experts predict. The amplitudes and kernel variances are multiplied in."""

    smooth: Float[np.ndarray, "*experts smooth+2 points"]  # see `right_factor`
    shared_steps: Float[np.ndarray, "*experts shared points"]  # the same for the step features, in two parts
    own_steps: Float[np.ndarray, "*experts units+2 points"]
    step_ratio: Float[np.ndarray, "*experts 1 1"]  # the kernel's step variance over its smooth variance
    coefficients: Float[np.ndarray, "*experts points outputs"]
    whitener: Float[np.ndarray, "*experts sites sites"]  # transposed
    # `coefficients` and `whitener` again, for the kernel's linear term and constant.
    linear: Float[np.ndarray, "*experts linear+1 outputs+sites"]
    exponent: Float[np.ndarray, "*experts 1 1"]

    @classmethod
    def of(cls, member: Member, columns: Columns, n_shared: int) -> Self:
        w, n_sites, ones = member.weights, member.site_noise.shape[1], np.ones((len(member.held), 1, 1))
        points = propagate(w, columns(member.points))[0].take(member.held)
        of_sites = whitener(w, first(points, n_sites), member.site_noise).mT
        sizes, linear = w["smooth_variance"] * points.amplitude, with_constant(points.linear).mT
        steps = right_factor(points.steps)
        return cls(
            right_factor(points.smooth),
            steps[:, :n_shared] * w["step_scales"][:, :n_shared].T,
            steps[:, n_shared:],
            ones * w["step_variance"] / w["smooth_variance"],
            sizes * member.coefficients,
            sizes[:, :n_sites] * of_sites,
            np.concatenate([linear @ member.coefficients, linear[..., :n_sites] @ of_sites], axis=-1),
            ones * member.exponent,
        )

    def take(self, experts: Any) -> "ReadyExperts":
        return ReadyExperts(*(gathered(part, experts) for part in self))

    def trimmed(self, size: int) -> "ReadyExperts":
        """Return the expert without the padding after its first `size` points."""
        smooth, shared, own = self.smooth[:, :size], self.shared_steps[:, :size], self.own_steps[:, :size]
        n_sites, n_outputs = min(size, self.whitener.shape[-1]), self.coefficients.shape[-1]
        whitener, linear = self.whitener[:n_sites, :n_sites], self.linear[:, : n_outputs + n_sites]
        return ReadyExperts(
            smooth, shared, own, self.step_ratio, self.coefficients[:size], whitener, linear, self.exponent
        )

    def __call__(self, rows: Queries) -> LastLayer:
        own, n_outputs, n_sites = rows.own, self.coefficients.shape[-1], self.whitener.shape[-1]
        steps_end = (smooth_end := self.smooth.shape[-2]) + self.own_steps.shape[-2]
        step_squares = rows.shared @ self.shared_steps + own[..., smooth_end:steps_end] @ self.own_steps
        terms = matern_terms(own[..., :smooth_end] @ self.smooth, step_squares)
        across, linear = terms.smooth + self.step_ratio * terms.steps, own[..., steps_end:-2] @ self.linear
        amplitude, prior = own[..., -2:-1], own[..., -1:]
        mean = amplitude * (across @ self.coefficients) + linear[..., :n_outputs]
        white = amplitude * (across[..., :n_sites] @ self.whitener) + linear[..., n_outputs:]
        return np.concatenate([mean, variance(prior, white, self.exponent)], axis=-1)


def _stacked(arrays: Sequence[np.ndarray], fill: float = 0.0) -> np.ndarray:
    """Stack arrays along a new first axis, after filling each up to the largest shape."""
    result = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), fill)
    for own, array in zip(result, arrays, strict=True):
        own[tuple(map(slice, array.shape))] = array
    return result


@dataclass(frozen=True, eq=False)
class ReadyMembers:
    """Members whose weights have the same shapes, stacked along a first axis."""

    weights: Weights
    cells: Cells
    # All experts, member by member. They are padded so that every member has equally many, with equally many points.
    experts: ReadyExperts
    sizes: tuple[int, ...]  # each member's number of points per expert, before padding

    @classmethod
    def of(cls, members: Sequence[Member], columns: Columns) -> Self:
        w = map_leaves(lambda *parts: np.stack(parts), *(member.weights for member in members))
        axes, centres, norms, reach = zip(*(member.cells for member in members), strict=True)
        # A member with fewer experts gets cells that lie infinitely far away.
        cells = Cells(_stacked(axes), _stacked(centres), _stacked(norms, np.inf), _stacked(reach, 1.0))
        n_shared = shared_steps(columns(members[0].points[:1]), w["warps"].shape[-1]).shape[1]
        tables = map(_stacked, zip(*(ReadyExperts.of(member, columns, n_shared) for member in members), strict=True))
        experts = ReadyExperts(*(table.reshape(-1, *table.shape[2:]) for table in tables))
        return cls(w, cells, experts, tuple(member.held.shape[1] for member in members))

    @property
    def n_experts(self) -> int:
        """The number of experts in each member."""
        return self.cells.reach.shape[-1]

    def __call__(self, basis: Basis) -> Marginals:
        """Predict with each member."""
        if isinstance(basis.scores, np.ndarray) and len(basis.scores) > FEW_ROWS:
            tile_rows = max(TILE_CELLS // max(self.experts.shared_steps.shape[1], 256), 64)
            mean, noise, gates, shared, own = _by_tiles(self._before_experts, basis, tile_rows)
            last = self._by_expert(Queries(shared, own), gates)
        else:
            mean, noise, gates, shared, own = self._before_experts(basis)
            last = (
                self.experts(Queries(shared, own)) if self.n_experts == 1 else self.mixed(Queries(shared, own), gates)
            )
        w = self.weights
        of_levels = looked_up(w["level_variances"], basis.levels) + basis.effects[:, -1:]
        of_f, noise = w["gain"] ** 2 * last[..., -1:] + of_levels, w["noise_factor"] * noise + least_noise(w)
        return Marginals(mean + w["gain"] * last[..., :-1], of_f, noise)

    def _before_experts(self, basis: Basis) -> tuple[np.ndarray, ...]:
        """Return the hidden layer's mean and noise, each expert's weight at each row, and the two parts of the
        `Queries`.
        """
        w, rows = self.weights, propagate(self.weights, basis, with_shared=False)[0]
        shared = shared_steps(basis, w["warps"].shape[-1])
        scales = w["step_scales"][..., : shared.shape[1]].mT
        steps = left_factor(rows.steps, SHIFT + shared**2 @ scales**2)
        parts = left_factor(rows.smooth, SHIFT), steps, with_constant(rows.linear), rows.amplitude
        own = np.concatenate([*parts, prior_variance(w, rows)], axis=-1)
        # The shared features' axes lie between those of the smooth features and those of the hidden units.
        start, axes = rows.smooth.shape[-1], self.cells.axes
        of_own = np.concatenate([axes[:, :start], axes[:, start + shared.shape[1] :]], axis=1)
        along = rows.places @ of_own + shared @ (STEP_WEIGHT * scales * axes[:, start : start + shared.shape[1]])
        return rows.mean, rows.noise, self.cells.gates(along), shared, own

    def mixed(self, queries: Queries, gates: Gates) -> LastLayer:
        """Return the weighted mean of the experts for a few rows, evaluating all pairs of a row and its experts at
        once.
        """
        (n_members, n_rows, _), pairs = gates.shape, np.flatnonzero(gates)
        member, row, expert = np.indices(gates.shape).reshape(3, -1)
        owners, own = gathered(member * n_rows + row, pairs), queries.own.reshape(n_members * n_rows, 1, -1)
        paired = Queries(gathered(queries.shared[:, None], gathered(row, pairs)), gathered(own, owners))
        values = self.experts.take(gathered(member * self.n_experts + expert, pairs))(paired)
        shares = (np.arange(n_members * n_rows)[:, None] == owners) * gathered(gates.reshape(-1), pairs)
        return (shares @ values[:, 0]).reshape(n_members, n_rows, -1)

    def _by_expert(self, queries: Queries, gates: Gates) -> LastLayer:
        """Return the weighted mean of the experts for many rows, evaluating one expert at a time on all of its rows."""
        last = np.zeros((*gates.shape[:2], self.experts.coefficients.shape[-1] + 1))
        for member, (own, size) in enumerate(zip(queries.own, self.sizes, strict=True)):
            for number, served in nonzero_gates(gates[member]):
                expert = self.experts.take(member * self.n_experts + number).trimmed(size)
                for tile in row_blocks(len(served), max(TILE_CELLS // 2 // size, 64)):
                    rows = served[tile]
                    values = expert(Queries(queries.shared.take(rows, axis=0), own.take(rows, axis=0)))
                    last[member, rows] += gates[member, rows, number, None] * values
        return last


def _by_tiles(function: Callable[[Basis], Sequence[np.ndarray]], basis: Basis, tile_rows: int) -> list[np.ndarray]:
    """Call the function on a few rows at a time, so that its scratch arrays stay in the cache, and join the results."""
    n_rows, results = len(basis.scores), list[np.ndarray]()
    for tile in row_blocks(n_rows, tile_rows):
        parts = function(basis.take(tile))
        results = results or [np.empty((*part.shape[:-2], n_rows, part.shape[-1])) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[..., tile, :] = part
    return results
