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
from stratagp.gp.deep.layers import Features, looked_up, propagate
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import least_noise
from stratagp.gp.deep.weights import Weights
from stratagp.gp.kernel import TILE_CELLS

LastLayer = Float[np.ndarray, "*members rows outputs+1"]  # its mean, and then its variance

# Up to so many rows, the calls to NumPy cost more than their arithmetic, so all members share each call.
FEW_ROWS = 8


class Marginals(NamedTuple):
    """Each member's prediction. For classes, f holds their logits."""

    mean: Float[np.ndarray, "members rows outputs"]  # of f
    variance: Float[np.ndarray, "members rows 1"]  # of f
    noise: Float[np.ndarray, "members rows 1"]  # the variance of a new measurement around f


class Queries(NamedTuple):
    """New rows, in the form in which an expert multiplies them by its matrices."""

    smooth: Float[np.ndarray, "*members rows smooth+2"]  # see `left_factor`
    steps: Float[np.ndarray, "*members rows steps+2"]
    linear: Float[np.ndarray, "*members rows linear+1"]
    amplitude: Float[np.ndarray, "*members rows 1"]
    prior: Float[np.ndarray, "*members rows 1"]  # the variance of the last layer

    @classmethod
    def of(cls, w: Weights, rows: Features) -> Self:
        factors = left_factor(rows.smooth, SHIFT), left_factor(rows.steps, SHIFT)
        return cls(*factors, with_constant(rows.linear), rows.amplitude, prior_variance(w, rows))

    def take(self, rows: Any) -> "Queries":
        return Queries(*(gathered(part, rows) for part in self))


class ReadyExperts(NamedTuple):
    """One expert or several, with the points' amplitudes and the kernel's smooth variance folded into the matrices."""

    smooth: Float[np.ndarray, "*experts smooth+2 points"]  # see `right_factor`
    steps: Float[np.ndarray, "*experts steps+2 points"]
    step_ratio: Float[np.ndarray, "*experts 1 1"]  # the kernel's step variance over its smooth variance
    coefficients: Float[np.ndarray, "*experts points outputs"]
    whitener: Float[np.ndarray, "*experts sites sites"]  # transposed
    linear: Float[np.ndarray, "*experts linear+1 outputs+sites"]  # the same two, for the linear term and the constant
    exponent: Float[np.ndarray, "*experts 1 1"]

    @classmethod
    def of(cls, member: Member, columns: Columns) -> Self:
        w, n_sites, ones = member.weights, member.site_noise.shape[1], np.ones((len(member.held), 1, 1))
        points = propagate(w, columns(member.points))[0].take(member.held)
        of_sites = whitener(w, first(points, n_sites), member.site_noise).mT
        sizes, linear = w["smooth_variance"] * points.amplitude, with_constant(points.linear).mT
        return cls(
            right_factor(points.smooth),
            right_factor(points.steps),
            ones * w["step_variance"] / w["smooth_variance"],
            sizes * member.coefficients,
            sizes[:, :n_sites] * of_sites,
            np.concatenate([linear @ member.coefficients, linear[..., :n_sites] @ of_sites], axis=-1),
            ones * member.exponent,
        )

    def take(self, experts: Any) -> "ReadyExperts":
        return ReadyExperts(*(gathered(part, experts) for part in self))

    def __call__(self, rows: Queries) -> LastLayer:
        terms = matern_terms(rows.smooth @ self.smooth, rows.steps @ self.steps)
        across, linear = terms.smooth + self.step_ratio * terms.steps, rows.linear @ self.linear
        n_outputs, n_sites = self.coefficients.shape[-1], self.whitener.shape[-1]
        mean = rows.amplitude * (across @ self.coefficients) + linear[..., :n_outputs]
        white = rows.amplitude * (across[..., :n_sites] @ self.whitener) + linear[..., n_outputs:]
        return np.concatenate([mean, variance(rows.prior, white, self.exponent)], axis=-1)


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
    experts: ReadyExperts  # member after member, with equally many for each

    @classmethod
    def of(cls, members: Sequence[Member], columns: Columns) -> Self:
        weights = map_leaves(lambda *parts: np.stack(parts), *(member.weights for member in members))
        axes, centres, norms, reach = zip(*(member.cells for member in members), strict=True)
        # A member with fewer experts gets cells that lie infinitely far away.
        cells = Cells(_stacked(axes), _stacked(centres), _stacked(norms, np.inf), _stacked(reach, 1.0))
        tables = map(_stacked, zip(*(ReadyExperts.of(member, columns) for member in members), strict=True))
        return cls(weights, cells, ReadyExperts(*(table.reshape(-1, *table.shape[2:]) for table in tables)))

    @property
    def n_experts(self) -> int:
        """The number for each member."""
        return self.cells.reach.shape[-1]

    def __call__(self, basis: Basis) -> Marginals:
        """Predict with each member."""
        n_members = len(self.cells.reach)
        if isinstance(basis.scores, np.ndarray) and len(basis.scores) > FEW_ROWS:
            each = [self._of_many_rows(member, basis) for member in range(n_members)]
            mean, noise, last = map(np.stack, zip(*each, strict=True))
        else:
            rows = propagate(self.weights, basis)[0]
            mean, noise, queries = rows.mean, rows.noise, Queries.of(self.weights, rows)
            last = self.experts(queries) if self.n_experts == 1 else self.mixed(queries, self.cells.gates(rows))
        w = self.weights
        of_f = w["gain"] ** 2 * last[..., -1:] + looked_up(w["level_variances"], basis.levels) + basis.effects[:, -1:]
        return Marginals(mean + w["gain"] * last[..., :-1], of_f, w["noise_factor"] * noise + least_noise(w))

    def mixed(self, queries: Queries, gates: Float[np.ndarray, "members rows experts"]) -> LastLayer:
        """Return the weighted mean of the experts, from one batch of all pairs of a row and an expert with a weight."""
        member, row, expert = np.indices(gates.shape).reshape(3, -1)
        pairs, n_queries = np.flatnonzero(gates), gates.shape[0] * gates.shape[1]
        owners = gathered(member * gates.shape[1] + row, pairs)
        paired = Queries(*(part.reshape(n_queries, 1, -1) for part in queries)).take(owners)
        values = self.experts.take(gathered(member * self.n_experts + expert, pairs))(paired)
        shares = (np.arange(n_queries)[:, None] == owners) * gathered(gates.reshape(-1), pairs)
        return (shares @ values[:, 0]).reshape(*gates.shape[:2], -1)

    def _of_many_rows(self, member: int, basis: Basis) -> tuple[np.ndarray, np.ndarray, LastLayer]:
        """Return one member's hidden mean and noise, and its last layer. Each expert takes its rows together."""
        w, cells = map_leaves(lambda part: part[member], (self.weights, self.cells))

        def of_rows(tile: slice) -> tuple[np.ndarray, ...]:
            rows = propagate(w, basis.take(tile))[0]
            return rows.mean, rows.noise, cells.gates(rows), *Queries.of(w, rows)

        mean, noise, gates, *parts = _by_tiles(of_rows, len(basis.scores), TILE_CELLS // self.experts.steps.shape[1])
        queries, last = Queries(*parts), np.zeros((len(mean), mean.shape[1] + 1))
        for number, served in nonzero_gates(gates):
            expert = self.experts.take(member * self.n_experts + number)
            for tile in row_blocks(len(served), max(TILE_CELLS // 2 // len(expert.coefficients), 64)):
                rows = served[tile]
                last[rows] += gates[rows, number, None] * expert(queries.take(rows))
        return mean, noise, last


def _by_tiles(function: Callable[[slice], Sequence[np.ndarray]], n_rows: int, tile_rows: int) -> list[np.ndarray]:
    """Call the function on a few rows at a time, so that its scratch arrays stay in the cache, and join the results."""
    results: list[np.ndarray] = []
    for tile in row_blocks(n_rows, max(tile_rows, 64)):
        parts = function(tile)
        results = results or [np.empty((n_rows, *part.shape[1:])) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[tile] = part
    return results
