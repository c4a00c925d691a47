"""Synthetic points like the training inputs, used to measure how new a row is and to fill its empty cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.arrays import row_blocks
from stratagp.encoding import InputEncoder
from stratagp.encoding.number_column import FARTHEST
from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.fitted.changes import (
    LEAST_WARNED_SHARE,
    Change,
    broken_constants,
    other_units,
    values_out_of_range,
    warn_of_changes,
)
from stratagp.gp.kernel import squared_distances
from stratagp.gp.pseudo_inputs import LIKE_NEW, PseudoInputs

N_COMPLETIONS = 32
_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 1024, 200_000, 64
_N_NEIGHBOURS = 3
_N_FOLDS, _JUDGED_ROWS = 4, 512
_BLOCK_ROWS = 256
# A row is unlike the training rows if it is the first number times as far from the synthetic points as nearly all
# training rows are.
_UNLIKE_FACTOR, _FEWEST_JUDGING_ROWS = 1.5, 20


def _squared_distances(x: Rows, known: Rows) -> Float[np.ndarray, "rows known"]:
    """Return the squared distances to the known points, over only the features that each row of x has."""
    return np.maximum(squared_distances(np.nan_to_num(x), known) - (1.0 * np.isnan(x)) @ known.T**2, 0)


def _remoteness(x: Rows, known: Rows, skipped: int = 0) -> Float[np.ndarray, " rows"]:
    """Return each row's mean distance to its nearest few known points, leaving out the `skipped` very nearest."""
    count, parts = min(skipped + _N_NEIGHBOURS, len(known)), []
    for block in row_blocks(len(x), _BLOCK_ROWS):
        nearest = np.partition(_squared_distances(x[block], known), count - 1, axis=1)[:, :count]
        parts.append(np.sqrt(np.sort(nearest, axis=1)[:, min(skipped, count - 1) :]).mean(axis=1))
    # Rounded, so that the rows of a grid tie.
    return np.concatenate(parts).round(6)


def _stand_ins(
    rows: Rows, categories: Sequence[range], count: int, seed: int
) -> tuple[Rows, Float[np.ndarray, " some"]]:
    """Return synthetic points like the rows, and each row's distance from such points that were made without it."""
    count, size = min(count, max(2 * len(rows), _FEWEST_ROWS)), min(-(-len(rows) // _N_FOLDS), _JUDGED_ROWS)

    def like(rows: Rows) -> Rows:
        return PseudoInputs.of(rows, categories).draw(count, LIKE_NEW, seed)

    folds = row_blocks(min(len(rows), _JUDGED_ROWS), size) if len(rows) > 1 else []
    parts = [_remoteness(rows[fold], like(np.delete(rows, fold, axis=0))) for fold in folds]
    return like(rows), np.concatenate(parts or [np.zeros(1)])


@dataclass(frozen=True, eq=False)
class KnownRows:
    """What a model remembers about its training inputs, in their encoded form."""

    rows: Rows  # distinct points that are spread as the training rows are
    remoteness: Float[np.ndarray, " some"]  # The distances of some training rows from those points, in rising order.
    extent: Float[np.ndarray, "2 width"]  # the least and the greatest value of each feature
    times: tuple[int, ...] = ()  # the features in which later rows are expected to differ
    # How empty cells were marked in training. `mark_features` has, for each feature, the index of its column's
    # indicator, and `mark_values` the indicator's value in an empty cell. `most_marks` is the most in any training row.
    mark_features: Int[np.ndarray, " width"] | None = None
    mark_values: Float[np.ndarray, " width"] | None = None
    most_marks: int = 0

    @classmethod
    def of(cls, x: Rows, categories: Sequence[range] | None, seed: int, times: tuple[int, ...] = ()) -> Self:
        """Summarise x by pseudo-inputs, given the features of the `categories`. With None, keep some of x itself."""
        count = int(np.clip(_MOST_CELLS // x.shape[1], _FEWEST_ROWS, _MOST_ROWS))
        rows = x[np.random.default_rng(seed).permutation(len(x))[: 4 * count]]
        rows = rows[first_rows(number_distinct(rows))]
        if categories is None:
            rows, remoteness = rows[:count], _remoteness(rows[:count], rows[:count], skipped=1)
        else:
            rows, remoteness = _stand_ins(rows, categories, count, seed)
        return cls(rows, np.sort(remoteness), np.array([x.min(axis=0), x.max(axis=0)]), times)

    def with_marks(self, x: Rows, inputs: InputEncoder) -> Self:
        """Return a copy that records how the training rows x mark their empty cells, and the most that one row had."""
        if not (marked := [column for column in inputs.columns if column.n_empty and column.kind != "text"]):
            return self
        features, values = np.arange(inputs.width), np.full(inputs.width, -2 * FARTHEST)
        for column in marked:
            features[list(column.features)] = last = column.features[-1]
            values[last] = column.encode(pl.Series([None], dtype=pl.String)).features[0, -1]
        most_marks = int(np.sum(x == values, axis=1).max())
        return replace(self, mark_features=features, mark_values=values, most_marks=most_marks)

    def with_gaps(self, x: Rows) -> Rows:
        """Put NaN in the empty cells of each row that has more than any training row, so that they are filled in.

        The model has learnt what a few empty cells mean, but not many together.
        """
        if self.mark_features is None:
            return x
        is_mark = x == self.mark_values
        count = np.sum(np.where(is_mark, 1.0, 0.0), axis=1) + np.where(np.any(np.isnan(x), axis=1), 1.0, 0.0)
        return np.where(is_mark[:, self.mark_features] & (count > self.most_marks)[:, None], np.nan, x)

    def with_typical_first(self, predict: Callable[[Rows], Cells], shares: PerOutput) -> Self:
        """Reorder the points so that the first few have mean predicted probabilities close to the classes' frequencies.

        Those first points fill in a row that has no inputs at all.
        """
        chances, generator = predict(self.rows[:_BLOCK_ROWS]), np.random.default_rng(0)
        subsets = generator.random((1000, len(chances))).argsort(axis=1)[:, :N_COMPLETIONS]
        best = subsets[np.argmin(np.sum((chances[subsets].mean(axis=1) - shares) ** 2 / (shares + 1e-3), axis=1))]
        return replace(self, rows=np.vstack([self.rows[best], np.delete(self.rows, best, axis=0)]))

    def novelty(self, x: Rows) -> Float[np.ndarray, " rows"]:
        """Return, for each row, the share of the training rows that lie closer to the synthetic points than it does."""
        return np.searchsorted(self.remoteness, _remoteness(x, self.rows)) / len(self.remoteness)

    def completions(self, x: Rows, ignored: Bool[np.ndarray, " width"]) -> Float[np.ndarray, "rows completions width"]:
        """Return several copies of each row, with its empty cells filled from the synthetic points that are most like
        it.
        """
        nearest = np.argsort(
            _squared_distances(np.where(ignored, np.nan, x), self.rows).round(9), axis=1, kind="stable"
        )
        donors = np.take_along_axis(
            self.rows[None], nearest[:, np.arange(N_COMPLETIONS) % len(self.rows), None], axis=1
        )
        return np.where(np.isnan(x)[:, None], donors, x[:, None])

    def cells_beyond(self, x: Rows, margin: float) -> Bool[np.ndarray, "rows width"]:
        """Return whether each cell lies outside its feature's training range by over `margin` times that range."""
        low, high = self.extent
        room = margin * np.maximum(high - low, 1)
        return (x < low - room) | (x > high + room)

    def _is_remote(self, x: Rows) -> Bool[np.ndarray, " rows"]:
        """Return whether each row lies much further from the known points than nearly all training rows do."""
        return _remoteness(x, self.rows) > _UNLIKE_FACTOR * self.remoteness[len(self.remoteness) * 99 // 100]

    def _remote_rows(self, x: Rows, inputs: InputEncoder) -> list[Change]:
        """If many rows lie far from the training rows, return the columns that account for most of the distance."""
        # Check a sample first. If few of those rows are far away, a long table needs no further work.
        some = x[:: -(-len(x) // _BLOCK_ROWS)]
        if len(self.remoteness) < _FEWEST_JUDGING_ROWS or self._is_remote(some).mean() < LEAST_WARNED_SHARE:
            return []
        some = x[is_remote := self._is_remote(x)][:_BLOCK_ROWS]
        squares = np.nan_to_num(some - self.rows[_squared_distances(some, self.rows).argmin(axis=1)]) ** 2
        # Logarithms, so that one far column does not hide the next.
        blame = {column.name: np.log1p(squares[:, column.features].sum(axis=1)).mean() for column in inputs.columns}
        names, least = sorted(blame, key=lambda name: -blame[name]), min(0.5 * max(blame.values()), 1.5)
        return [Change(name, is_remote, "") for name in names if blame[name] >= least]

    def warn_of_rows_beyond(self, x: Rows, inputs: InputEncoder) -> None:
        """Warn only of values outside their columns' ranges, for rows whose combinations are meant to be new."""
        warn_of_changes(values_out_of_range(x, self.rows, self.extent, inputs.columns), len(x))

    def warn_of_unlike_rows(self, x: Rows, inputs: InputEncoder, X: Any = None) -> None:
        """Warn if the encoded rows x are unlike the training rows, in single columns or in their combinations.

        X holds the same rows as the user gave them, which is needed to check the columns that the model leaves out.
        """
        x = np.where(np.isin(np.arange(x.shape[1]), self.times), np.nan, x) if self.times else x
        changes = values_out_of_range(x, self.rows, self.extent, inputs.columns)
        changes = other_units(x, self.rows, inputs.columns) + changes
        changes = changes or self._remote_rows(x, inputs)
        warn_of_changes(changes + ([] if X is None else broken_constants(X, inputs)), len(x))
