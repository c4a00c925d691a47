"""Conditions the last layer's experts on the rows, given trained weights, to make a `Member` that can predict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import chain
from operator import add, itemgetter
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.arrays import row_blocks
from stratagp.core.parts import map_leaves
from stratagp.gp.deep.algebra import Square
from stratagp.gp.deep.backend import Backend
from stratagp.gp.deep.columns import Basis, Columns
from stratagp.gp.deep.division import Assignment, Centres, assign, gate
from stratagp.gp.deep.experts import Points, Statistics, matching_exponent, site_noise, solve, statistics, whitener
from stratagp.gp.deep.kernel import covariance
from stratagp.gp.deep.layers import Features, propagate
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import PerRow, Targets, least_noise, noise_variance
from stratagp.gp.deep.pruning import SIZES, Coefficients, Ranking, sufficient_size
from stratagp.gp.deep.weights import Weights

# An expert's weight falls to zero at this share of the distance from its cell to the furthest row that it holds.
_GATE_SHARE = 0.25
_NEAR = 2.0  # Rows up to this many times as far from its cell still inform an expert's variance.
# The most sites, which are the first points of an expert, from which its variance is computed. A lone expert gets many.
# Among many experts, that variance is a small part of an error bar, so few will do.
_MOST_LONE_SITES, _N_SITES = 384, 48
# The number of points that every expert keeps is decided on this many experts.
_N_TRIED = 16
_TILE_ROWS = 640


class Totals(NamedTuple):
    """The `Statistics` of all experts. They are a stream's largest arrays, so only half of each precision is kept."""

    precision: Float[np.ndarray, "experts triangle"]
    shift: Float[np.ndarray, "experts points outputs"]
    row_precision: Float[np.ndarray, "experts 1 1"]

    def of(self, batch: slice) -> Statistics:
        count, size = self.shift[batch].shape[:2]
        precision, lower = np.empty((count, size, size)), np.tri(size, dtype=bool)
        precision[:, lower] = precision.mT[:, lower] = self.precision[batch]
        return Statistics(precision, self.shift[batch], self.row_precision[batch])


class _Finished(NamedTuple):
    """The parts of a `Member` that belong to one expert."""

    held: Int[np.ndarray, " size"]
    coefficients: Coefficients
    site_noise: PerRow
    exponent: float


@dataclass(frozen=True, eq=False)
class _Solved:
    """One conditioned expert on all of its points, with some of the rows in and near its cell."""

    w: Weights
    held: Int[np.ndarray, " points"]
    points: Features
    point_gates: PerRow
    covariance: Square  # of the points
    coefficients: Coefficients
    rows: Features
    row_gates: PerRow
    noise: PerRow  # the noise variance of each sampled row, divided by the number of rows that it represents

    @cached_property
    def exact_variance(self) -> PerRow:
        """The variance of f at each row, under the exact GP on the other rows."""
        return 1 / np.sum(whitener(self.w, self.rows, self.noise) ** 2, axis=0)[:, None] - self.noise

    def ranking(self, count: int) -> Ranking:
        """Rank the points by how much each reduces the error of the expert's mean, relative to its error bars."""
        w, inside = self.w, np.flatnonzero(self.point_gates)
        rows = self.rows.take(served := np.flatnonzero(self.row_gates))
        across = np.vstack([self.covariance[inside], covariance(w, rows, self.points)[0]])
        variances = np.vstack([self.points.noise[inside], rows.noise]) + least_noise(w) + self.exact_variance.mean()
        weights = np.vstack([self.point_gates[inside], self.row_gates[served]]) / variances
        # The locations at which the error is measured get the same total weight as all rows that the expert serves.
        weights *= np.sum(self.row_gates / (self.noise + self.exact_variance)) / weights.sum()
        # A penalty on the error's norm under the kernel keeps it small between those locations too.
        ridge = weights.mean() * (0.05 * w["step_variance"].item() + 1e-4 * w["smooth_variance"].item())
        return Ranking.of(np.sqrt(weights) * across, ridge * self.covariance, self.coefficients, count)

    def on(self, kept: Int[np.ndarray, " size"], coefficients: Coefficients, n_sites: int) -> _Finished:
        """Return the expert on the `kept` points. Its variance is computed from the first `n_sites` of them."""
        sites = self.points.take(kept[:n_sites])
        of_sites = site_noise(self.w, sites, self.rows, self.noise)
        exponent = matching_exponent(
            self.w, sites, of_sites, self.rows, self.noise, self.exact_variance, self.row_gates
        )
        return _Finished(self.held[kept], coefficients, of_sites, exponent)

    def pruned(self, ranking: Ranking, size: int) -> _Finished:
        """Return the expert on the first `size` points of its ranking."""
        return self.on(ranking.order[:size], ranking.coefficients(size), _N_SITES)


@dataclass(frozen=True, eq=False)
class Experts:
    """A member's experts before they have seen any target: their cells, and the points that each holds."""

    w: Weights
    points: Rows
    point_basis: Basis
    centres: Centres
    held: Assignment  # of the points
    backend: Backend

    @classmethod
    def on(cls, w: Weights, columns: Columns, points: Rows, centres: Centres, backend: Backend) -> Self:
        """Divide the points, which are in a random order, among the cells."""
        basis = columns(points)
        return cls(w, points, basis, centres, assign(w, basis, centres, backend.map), backend)

    @property
    def _batches(self) -> list[slice]:
        return row_blocks(len(self.centres), self.backend.experts_at_once)

    def _points(self, batch: slice) -> Points:
        return self.backend.run(Points.of)(self.w, self.point_basis.take(self.held.rows[batch]))

    def _sums(self, points: Points, rows: np.ndarray, basis: Basis, targets: Targets) -> Statistics:
        tiles = np.array_split(rows, -(-rows.shape[1] // _TILE_ROWS), axis=1)
        of_tile = self.backend.run(statistics)
        return reduce(add, (of_tile(self.w, points, basis.take(own), targets.take(own)) for own in tiles))

    def summed(self, parts: Iterable[tuple[Basis, Targets]]) -> Totals:
        """Return the experts' statistics for rows that come in parts, each of them in a random order."""
        (count, size), lower = self.held.rows.shape, np.tri(self.held.rows.shape[1], dtype=bool)
        shapes = (count, lower.sum()), (count, size, self.w["bias"].size), (count, 1, 1)
        totals = Totals(*map(np.zeros, shapes))

        def add_to_totals(rows: np.ndarray, basis: Basis, targets: Targets, batch: slice) -> None:
            sums = self._sums(self._points(batch), rows[batch], basis, targets)
            totals.precision[batch] += np.asarray(sums.precision)[:, lower]
            totals.shift[batch] += np.asarray(sums.shift)
            totals.row_precision[batch] += np.asarray(sums.row_precision)

        for basis, targets in parts:
            rows = assign(self.w, basis, self.centres, self.backend.map).rows
            self.backend.map(partial(add_to_totals, rows, basis, targets), self._batches)
        return totals

    @cached_property
    def _reach(self) -> Float[np.ndarray, " experts"]:
        return np.maximum(_GATE_SHARE * np.quantile(self.held.margins, 0.95, axis=1).astype(np.float64), 1e-6)

    def _solved(
        self, rows: Assignment, basis: Basis, targets: Targets, sums: Totals | None, batch: slice
    ) -> Iterator[_Solved]:
        w, points = self.w, self._points(batch)
        total = sums.of(batch) if sums else self._sums(points, rows.rows[batch], basis, targets)
        results = points.features, points.covariance, self.backend.run(solve)(points, total), total.row_precision
        on_host = map_leaves(np.asarray, results)
        for place, expert in enumerate(range(batch.start, batch.stop)):
            features, among, coefficients, row_precision = map_leaves(itemgetter(place), on_host)
            some = rows.rows[expert, :_TILE_ROWS]
            seen = propagate(w, basis.take(some))[0]
            noise = noise_variance(w, targets.take(some), seen)
            noise = noise * np.sum(1 / noise) / row_precision
            # Margins are counted from the nearest row, so that some row has a weight even if the cell has none.
            margins, reach = (
                rows.margins[expert, :_TILE_ROWS] - rows.margins[expert, :_TILE_ROWS].min(),
                self._reach[expert],
            )
            near = np.flatnonzero(margins < _NEAR * reach)
            of_points = self.held.rows[expert], features, gate(self.held.margins[expert, :, None], reach), among
            yield _Solved(w, *of_points, coefficients, seen.take(near), gate(margins[near, None], reach), noise[near])

    def _pruned(self, solved: Callable[[slice], Iterator[_Solved]]) -> list[_Finished]:
        """Return the experts on equally many points. The first few find out how many are needed."""

        def ranked(batch: slice) -> list[tuple[_Solved, Ranking]]:
            return [(own, own.ranking(min(SIZES[-1], len(own.held)))) for own in solved(batch)]

        def pruned(batch: slice) -> list[_Finished]:
            return [own.pruned(own.ranking(size), size) for own in solved(batch)]

        n_first = -(-_N_TRIED // self.backend.experts_at_once)
        tried = [*chain(*self.backend.map(ranked, self._batches[:n_first]))]
        size = sufficient_size([ranking for _, ranking in tried])
        others = chain(*self.backend.map(pruned, self._batches[n_first:]))
        return [*(own.pruned(ranking, size) for own, ranking in tried), *others]

    def conditioned(self, basis: Basis, targets: Targets, sums: Totals | None = None) -> Member:
        """Condition on rows that are in a random order. If the `sums` of all rows are given, these are a sample.

        A lone expert keeps all of its points. Each of several keeps those that it needs inside its cell.
        """
        solved = partial(self._solved, assign(self.w, basis, self.centres, self.backend.map), basis, targets, sums)
        if len(self.centres) > 1:
            experts = self._pruned(solved)
        else:
            n_sites = _MOST_LONE_SITES if self.w["bias"].size == 1 else _N_SITES
            experts = [own.on(np.arange(len(own.held)), own.coefficients, n_sites) for own in solved(slice(0, 1))]
        held, coefficients, of_sites, exponents = map(np.array, zip(*experts, strict=True))
        used, places = np.unique(held, return_inverse=True)
        held, exponent = places.reshape(held.shape).astype(np.int32), float(np.mean(exponents))
        return Member(self.w, self.points[used], self.centres, self._reach, held, coefficients, of_sites, exponent)
