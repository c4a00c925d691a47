"""Synthetic points that are distributed like a table's rows. A model stores these in place of the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from stratagp.common.shapes import Rows
from stratagp.core.arrays import by_blocks, even_cells, row_blocks
from stratagp.encoding.repeats import first_rows, nearest_rows, number_distinct, row_hashes
from stratagp.encoding.text_column import word_slots
from stratagp.gp.kernel import squared_distances

_N_NEIGHBOURS, _CELL_ROWS, _N_TRIED = 6, 1024, 384
_MOST_ROWS, _MOST_CELLS, _BLOCK_CELLS = 50_000, 16_000_000, 1 << 20
# A value is common, like the zeros of a sparse column, if this share of the rows has it, and at least a few do.
_COMMON_SHARE, _FEWEST_COMMON = 0.05, 3
# Rows count as filling the grid of their columns' levels if it has at most this many points per row.
_GRID_POINTS_PER_ROW = 4
# How far a point is moved towards a random row, as a share of its step. Without that, it would lie in the plane of the
# three rows that made it, and those rows could be recovered from the points.
_STRAY = 0.15
_LONGEST_STEP = 3.0  # as a multiple of `PseudoInputs.spacing`
# The median distance is estimated from a sample, and can be far off if the distances are clustered. To be cautious, the
# quantile at 0.5 plus or minus this is used in its place.
_DOUBT = 0.03
_STEP_RANGE, _N_BISECTIONS = (0.1, 6.0), 6


@dataclass(frozen=True)
class Kind:
    lean: float  # the weight of the first neighbour in a step. The second has 1 - lean
    distance: float  # the points' median distance to the nearest row, as a share of `PseudoInputs.spacing`
    has_words: bool  # whether the points get word IDs too. The GP's kernel needs only a text's topics


# Points between the rows are best for storing a GP. Points that scatter as new rows would are best for evaluating it.
BETWEEN, LIKE_NEW = Kind(lean=0.5, distance=0.58, has_words=False), Kind(lean=2.0, distance=1.0, has_words=True)


def _neighbours(rows: Rows) -> Int[np.ndarray, "rows near"]:
    """Return the indices of each row's near neighbours. They are sought within clusters, so the cost is linear."""
    neighbours = np.zeros((len(rows), max(min(_N_NEIGHBOURS, len(rows) - 1), 1)), int)
    for cell in even_cells(rows, math.ceil(len(rows) / _CELL_ROWS)):
        neighbours[cell] = cell[nearest_rows(rows[cell], neighbours.shape[1])[1]]
    return neighbours


def _grid(rows: Rows, columns: Int[np.ndarray, " width"], are_numbers: Bool[np.ndarray, " width"]) -> list[Rows]:
    """Return each column's distinct values if the rows nearly fill the grid of them, and otherwise an empty list.

    On such a grid, any sensible point may equal a row, so points are drawn from the grid itself.
    """
    levels, size = [], 1
    for own in (columns == column for column in np.unique(columns)):
        levels.append(rows[:, own][first_rows(number_distinct(rows[:, own]))])
        size *= len(levels[-1])
        is_continuous = are_numbers[own].all() and len(levels[-1]) > max(len(rows) / _FEWEST_COMMON, 2)
        if is_continuous or size > _GRID_POINTS_PER_ROW * len(rows):
            return []
    return levels


def _is_common(values: Rows) -> Bool[np.ndarray, "rows width"]:
    least = max(_COMMON_SHARE * len(values), _FEWEST_COMMON)
    tallies = (np.unique(column, return_inverse=True, return_counts=True)[1:] for column in values.T)
    return np.transpose([counts[places] >= least for places, counts in tallies])


@dataclass(frozen=True, eq=False)
class PseudoInputs:
    """Draws synthetic points. Each starts at a row, and takes a random step towards two of that row's neighbours.

    Categories and very common values are not interpolated. They are copied from one of the rows involved.
    """

    rows: Rows  # distinct, and in a random order
    hashes: UInt64[np.ndarray, " all"]  # the hash of every row of the table, so that no point repeats one
    columns: Int[np.ndarray, " width"]  # each feature's column. The features of a category share one
    grid: list[Rows]
    neighbours: Int[np.ndarray, "rows near"]
    is_label: Bool[np.ndarray, "rows width"]
    spacing: float  # the median distance from a row to the nearest other
    slots: Bool[np.ndarray, " width"]  # the features that hold the words of texts. In `rows` they are rounded to zero
    words: Float[np.ndarray, "some slots"]
    _steps: dict[Kind, float] = field(default_factory=dict)  # each is found when its kind is first drawn

    @classmethod
    def of(cls, x: Rows, categories: Sequence[range] = (), seed: int = 0, coded: Sequence[list[int]] = ()) -> Self:
        """Prepare to draw points like the rows x.

        Each list in `coded` has numeric features that are really one label.
        """
        order = np.random.default_rng(seed).permutation(len(x))[: min(_MOST_ROWS, _MOST_CELLS // x.shape[1])]
        rows = x[order].round(6)
        rows, columns = rows[first_rows(number_distinct(rows))], np.arange(x.shape[1])
        for features in categories:
            columns[features] = features.start
        are_numbers = ~np.isin(columns, [features.start for features in categories])
        is_label = _is_common(rows) | ~are_numbers
        for own in coded:
            # A number that the label determines, as a town determines its altitude, must be copied along with it.
            levels = number_distinct(rows[:, own])
            follows = are_numbers & np.all(rows == rows[first_rows(levels)[levels]], axis=0)
            columns[follows] = own[0]
            is_label[:, follows] = np.bincount(levels)[levels, None] > 1
        parts = _grid(rows, columns, are_numbers), _neighbours(rows), is_label
        among = np.sort(squared_distances(rows[:_N_TRIED], rows), axis=1)[:, min(1, len(rows) - 1)]
        spacing = max(float(np.quantile(among, 0.5 + _DOUBT)) ** 0.5, 1e-3)
        hashes, slots = by_blocks(lambda block: row_hashes(block.round(6)), x), word_slots(x)
        return cls(rows, hashes, columns, *parts, spacing, slots, x[np.ix_(order, slots)])

    def _step(self, kind: Kind) -> float:
        """Return the shortest step size that takes the points `kind.distance` from the rows, by bisection."""
        rows, (short, long) = self.rows.astype(np.float32), _STEP_RANGE
        for _ in range(_N_BISECTIONS):
            step = (short * long) ** 0.5
            points = self._children(np.arange(_N_TRIED) % len(rows), kind.lean, step, np.random.default_rng(0))
            nearest = squared_distances(points.astype(np.float32), rows).argmin(axis=1)
            distances = np.linalg.norm(points - self.rows[nearest], axis=1)
            is_far = len(points) and np.quantile(distances, 0.5 - _DOUBT) >= kind.distance * self.spacing
            short, long = (short, step) if is_far else (step, long)
        return long

    def _children(
        self, starts: Int[np.ndarray, " points"], lean: float, step: float, generator: np.random.Generator
    ) -> Rows:
        """Return a new point near each of the rows `starts`, leaving out any point that equals a row of the table."""
        count, width = len(starts), len(self.columns)
        near = generator.permuted(self.neighbours[starts], axis=1)[:, [0, -1]].T
        parents = np.array([starts, *near, generator.integers(len(self.rows), size=count)])
        start, first, second, stranger = self.rows[parents]
        sizes = step * generator.uniform(0.7, 1.3, (2, count, 1))
        move, away = sizes[0] * lean * (first - start) + sizes[1] * (1 - lean) * (second - start), stranger - start
        length, far = np.linalg.norm([move, away], axis=2, keepdims=True) + 1e-9
        move += _STRAY * generator.normal(size=(count, 1)) * away * length / far
        # Long steps are shortened, since an isolated row needs points near it too.
        kept = np.minimum(_LONGEST_STEP * self.spacing * sizes[0] / (step * length), 1)
        points = start + kept * move
        # All of a column's features are copied from the same row, so that a category keeps a valid level.
        swapped, strayed = min(step, 0.6), min(_STRAY * step / len(np.unique(self.columns)), 0.2)
        chances = [1 - swapped - strayed, swapped / 2, swapped / 2, strayed]
        donors = np.take_along_axis(parents.T, generator.choice(4, (count, width), p=chances)[:, self.columns], axis=1)
        cells = np.where(generator.random((count, 1)) < kept, donors, starts[:, None]), np.arange(width)
        # Points are reflected at the ends of each range, since clipping would give a row's own value.
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        points = np.clip(2 * np.clip(points, low, high) - points, low, high)
        points = np.where(self.is_label[cells], self.rows[cells], points)
        return points[~np.isin(row_hashes(points), self.hashes)]

    def _from_grid(self, count: int, generator: np.random.Generator) -> Rows:
        remaining = generator.permutation(math.prod(map(len, self.grid)))[:count]
        parts = []
        for levels in self.grid:
            remaining, places = np.divmod(remaining, len(levels))
            parts.append(levels[places])
        return np.ascontiguousarray(np.hstack(parts)[:, np.argsort(np.argsort(self.columns, kind="stable"))])

    def draw(self, count: int, kind: Kind = BETWEEN, seed: int = 0) -> Rows:
        """Return `count` distinct points, or fewer if the table's columns have too few combinations of values."""
        generator = np.random.default_rng(seed)
        points = self._from_grid(count, generator) if self.grid else self._between_rows(count, kind, generator)
        if kind.has_words:
            # Each word comes from another row, chosen at random, so that no point holds a part of anyone's text.
            donors = generator.integers(len(self.words), size=(len(points), self.words.shape[1]))
            points[:, self.slots] = np.take_along_axis(self.words, donors, axis=0)
        return points

    def _between_rows(self, count: int, kind: Kind, generator: np.random.Generator) -> Rows:
        if kind not in self._steps:
            self._steps[kind] = self._step(kind)
        points, step = self.rows[:0], self._steps[kind]
        starts = np.resize(generator.permutation(len(self.rows)), 4 * count + _N_TRIED)
        for block in row_blocks(len(starts), max(min(count, 8192, _BLOCK_CELLS // len(self.columns)), _N_TRIED)):
            points = np.vstack([points, self._children(starts[block], kind.lean, step, generator)])
            if len(points := points[first_rows(number_distinct(points))]) >= count:
                break
        # Values that are rounded to float32 take half the room in a file.
        return np.ascontiguousarray(points[:count], np.float32).astype(np.float64)
