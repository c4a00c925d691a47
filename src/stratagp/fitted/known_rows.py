"""Points like the training inputs, which tell how new a row is, and what an empty cell is likely to hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Rows
from stratagp.core.arrays import row_blocks
from stratagp.encoding import InputEncoder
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
# A row is unlike the training rows if it lies this many times as far from them as nearly all of them do.
_UNLIKE_FACTOR, _FEWEST_JUDGING_ROWS = 1.5, 20


def _squared_distances(x: Rows, known: Rows) -> Float[np.ndarray, "rows known"]:
    """In the features that each row of x has."""
    return np.maximum(squared_distances(np.nan_to_num(x), known) - (1.0 * np.isnan(x)) @ known.T**2, 0)


def _remoteness(x: Rows, known: Rows, skipped: int = 0) -> Float[np.ndarray, " rows"]:
    """The mean distance to the nearest few, after the `skipped` very nearest."""
    count, parts = min(skipped + _N_NEIGHBOURS, len(known)), []
    for block in row_blocks(len(x), _BLOCK_ROWS):
        nearest = np.partition(_squared_distances(x[block], known), count - 1, axis=1)[:, :count]
        parts.append(np.sqrt(np.sort(nearest, axis=1)[:, min(skipped, count - 1) :]).mean(axis=1))
    # Rounded, so that the rows of a grid tie.
    return np.concatenate(parts).round(6)


def _stand_ins(
    rows: Rows, categories: Sequence[range], count: int, seed: int
) -> tuple[Rows, Float[np.ndarray, " some"]]:
    """Pseudo-inputs, and the remoteness of rows from others that were made without them."""
    count, size = min(count, max(2 * len(rows), _FEWEST_ROWS)), min(-(-len(rows) // _N_FOLDS), _JUDGED_ROWS)

    def like(rows: Rows) -> Rows:
        return PseudoInputs.of(rows, categories).draw(count, LIKE_NEW, seed)

    folds = row_blocks(min(len(rows), _JUDGED_ROWS), size) if len(rows) > 1 else []
    parts = [_remoteness(rows[fold], like(np.delete(rows, fold, axis=0))) for fold in folds]
    return like(rows), np.concatenate(parts or [np.zeros(1)])


@dataclass(frozen=True, eq=False)
class KnownRows:
    rows: Rows  # encoded, and distinct
    remoteness: Float[np.ndarray, " some"]  # of training rows from these, as if they were new, in rising order
    extent: Float[np.ndarray, "2 width"]  # of all training rows
    times: tuple[int, ...] = ()  # the features in which later rows are expected to differ

    @classmethod
    def of(cls, x: Rows, categories: Sequence[range] | None, seed: int, times: tuple[int, ...] = ()) -> Self:
        """Given the features of the `categories`, it holds pseudo-inputs, and else some of x itself."""
        count = int(np.clip(_MOST_CELLS // x.shape[1], _FEWEST_ROWS, _MOST_ROWS))
        rows = x[np.random.default_rng(seed).permutation(len(x))[: 4 * count]]
        rows = rows[first_rows(number_distinct(rows))]
        if categories is None:
            rows, remoteness = rows[:count], _remoteness(rows[:count], rows[:count], skipped=1)
        else:
            rows, remoteness = _stand_ins(rows, categories, count, seed)
        return cls(rows, np.sort(remoteness), np.array([x.min(axis=0), x.max(axis=0)]), times)

    def novelty(self, x: Rows) -> Float[np.ndarray, " rows"]:
        return np.searchsorted(self.remoteness, _remoteness(x, self.rows)) / len(self.remoteness)

    def completions(self, x: Rows, ignored: Bool[np.ndarray, " width"]) -> Float[np.ndarray, "rows completions width"]:
        """Each row several times, with its gaps filled from the training rows that are nearest in all else."""
        nearest = np.argsort(
            _squared_distances(np.where(ignored, np.nan, x), self.rows).round(9), axis=1, kind="stable"
        )
        donors = np.take_along_axis(
            self.rows[None], nearest[:, np.arange(N_COMPLETIONS) % len(self.rows), None], axis=1
        )
        return np.where(np.isnan(x)[:, None], donors, x[:, None])

    def cells_beyond(self, x: Rows, margin: float) -> Bool[np.ndarray, "rows width"]:
        """By more than a share of each feature's range."""
        low, high = self.extent
        room = margin * np.maximum(high - low, 1)
        return (x < low - room) | (x > high + room)

    def _is_remote(self, x: Rows) -> Bool[np.ndarray, " rows"]:
        """Whether each row lies much further from the known points than nearly all training rows do."""
        return _remoteness(x, self.rows) > _UNLIKE_FACTOR * self.remoteness[len(self.remoteness) * 99 // 100]

    def _remote_rows(self, x: Rows, inputs: InputEncoder) -> list[Change]:
        """If many rows lie far from the training rows, return the columns that account for most of the distance."""
        # A few rows are enough to clear a long table.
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
        """Check encoded rows column by column, and then as a whole. X, the rows as given, has any left-out columns."""
        x = np.where(np.isin(np.arange(x.shape[1]), self.times), np.nan, x) if self.times else x
        changes = values_out_of_range(x, self.rows, self.extent, inputs.columns)
        changes = other_units(x, self.rows, inputs.columns) + changes
        changes = changes or self._remote_rows(x, inputs)
        warn_of_changes(changes + ([] if X is None else broken_constants(X, inputs)), len(x))
