"""Conditions the last layer's experts on the rows, given trained weights."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add, itemgetter
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import row_blocks
from stratagp.core.parts import map_leaves
from stratagp.gp.deep.backend import Backend
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.division import Assignment, Centres, assign, gate
from stratagp.gp.deep.experts import Points, Statistics, solve, statistics, whitener
from stratagp.gp.deep.layers import Features, propagate
from stratagp.gp.deep.objective import PerRow, Targets, noise_variance
from stratagp.gp.deep.weights import Weights

# An expert's weight falls to zero at this share of the margin (see `gate`) of the furthest points that it holds.
_GATE_SHARE = 0.25
# Rows up to this many times as far from an expert's cell as its weight reaches are used to fit its variance.
_NEAR = 2.0
_TILE_ROWS = 640


class Totals(NamedTuple):
    """The sufficient `Statistics` of all experts. To save memory, each precision matrix keeps only one triangle."""

    precision: Float[np.ndarray, "experts triangle"]
    shift: Float[np.ndarray, "experts points outputs"]
    row_precision: Float[np.ndarray, "experts 1 1"]

    def of(self, batch: slice) -> Statistics:
        count, size = self.shift[batch].shape[:2]
        precision, lower = np.empty((count, size, size)), np.tri(size, dtype=bool)
        precision[:, lower] = precision.mT[:, lower] = self.precision[batch]
        return Statistics(precision, self.shift[batch], self.row_precision[batch])


@dataclass(frozen=True, eq=False)
class Solved:
    """One conditioned expert, with some of the rows in and near its cell."""

    w: Weights
    points: Features
    coefficients: Float[np.ndarray, "points outputs"]
    rows: Features
    gates: PerRow  # the expert's weight at each of the rows
    noise: PerRow  # the noise variance of each sampled row, divided by the number of rows that it represents

    @cached_property
    def exact_variance(self) -> PerRow:
        """The variance of f at each row, under the exact GP on the other rows."""
        return 1 / np.sum(whitener(self.w, self.rows, self.noise) ** 2, axis=0)[:, None] - self.noise


@dataclass(frozen=True, eq=False)
class Experts:
    """A member's experts before they have seen any target: their cells, and the points that each holds."""

    w: Weights
    point_basis: Basis
    centres: Centres
    held: Assignment  # of the points
    backend: Backend

    @classmethod
    def on(cls, w: Weights, points: Basis, centres: Centres, backend: Backend) -> Self:
        """Divide the inducing points, which are in a random order, among the cells."""
        return cls(w, points, centres, assign(w, points, centres, backend.map), backend)

    @property
    def batches(self) -> list[slice]:
        """The ranges of experts that are solved together."""
        return row_blocks(len(self.centres), self.backend.experts_at_once)

    def _points(self, batch: slice) -> Points:
        return self.backend.run(Points.of)(self.w, self.point_basis.take(self.held.rows[batch]))

    def _sums(self, points: Points, rows: np.ndarray, basis: Basis, targets: Targets) -> Statistics:
        tiles = np.array_split(rows, -(-rows.shape[1] // _TILE_ROWS), axis=1)
        of_tile = self.backend.run(statistics)
        return reduce(add, (of_tile(self.w, points, basis.take(own), targets.take(own)) for own in tiles))

    def summed(self, parts: Iterable[tuple[Basis, Targets]]) -> Totals:
        """Return the experts' sufficient statistics, summed over `parts`. Each part is some rows in a random order."""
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
            self.backend.map(partial(add_to_totals, rows, basis, targets), self.batches)
        return totals

    @cached_property
    def reach(self) -> Float[np.ndarray, " experts"]:
        """The margin outside its cell at which each expert's weight falls to zero. See `gate`."""
        return np.maximum(_GATE_SHARE * np.quantile(self.held.margins, 0.95, axis=1).astype(np.float64), 1e-6)

    def solver(self, basis: Basis, targets: Targets, sums: Totals | None) -> Callable[[slice], Iterator[Solved]]:
        """Return a function that conditions one of the `batches` of experts on these rows, which are in a random order.

        If the `sums` of all rows are given, these rows are a sample.
        """
        w, rows = self.w, assign(self.w, basis, self.centres, self.backend.map)

        def solved(batch: slice) -> Iterator[Solved]:
            points = self._points(batch)
            total = sums.of(batch) if sums else self._sums(points, rows.rows[batch], basis, targets)
            results = points.features, self.backend.run(solve)(points, total), total.row_precision
            on_host = map_leaves(np.asarray, results)
            for place, expert in enumerate(range(batch.start, batch.stop)):
                features, coefficients, row_precision = map_leaves(itemgetter(place), on_host)
                some, margins = rows.rows[expert, :_TILE_ROWS], rows.margins[expert, :_TILE_ROWS]
                seen = propagate(w, basis.take(some))[0]
                noise = noise_variance(w, targets.take(some), seen)
                noise = noise * np.sum(1 / noise) / row_precision
                # Margins are measured from that of the nearest row, so that some row has a weight even if the cell is
                # empty.
                margins, reach = margins - margins.min(), self.reach[expert]
                near = np.flatnonzero(margins < _NEAR * reach)
                yield Solved(w, features, coefficients, seen.take(near), gate(margins[near, None], reach), noise[near])

        return solved
