"""Points like the training inputs, which tell how new a row is, and what an empty cell is likely to hold."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.errors import DataWarning
from stratagp.common.messages import listed, quoted
from stratagp.common.shapes import Rows
from stratagp.core.arrays import row_blocks
from stratagp.encoding import InputEncoder
from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.gp.kernel import squared_distances
from stratagp.gp.pseudo_inputs import LIKE_NEW, PseudoInputs

N_COMPLETIONS = 32
_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 1024, 200_000, 64
_N_NEIGHBOURS = 3
_N_FOLDS, _JUDGED_ROWS = 4, 512
_BLOCK_ROWS = 256
# A row is unlike the training rows if it lies this many times as far from them as nearly all of them do,
_UNLIKE_FACTOR = 1.5
# or if an input lies beyond its range by this share of the range. So far beyond, even one row draws a warning.
_UNLIKE_MARGIN, _FAR_MARGIN = 0.5, 5.0
_LEAST_WARNED_SHARE = 0.1
_FEWEST_JUDGING_ROWS = 20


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

    def _beyond(self, x: Rows, margin: float) -> Bool[np.ndarray, " rows"]:
        return np.sum(self.cells_beyond(x, margin), axis=1) > 0

    def _unlike(self, x: Rows) -> Bool[np.ndarray, " rows"]:
        unlike = self._beyond(x, _UNLIKE_MARGIN)
        if len(self.remoteness) < _FEWEST_JUDGING_ROWS:
            return unlike
        return unlike | (_remoteness(x, self.rows) > _UNLIKE_FACTOR * self.remoteness[len(self.remoteness) * 99 // 100])

    def warn_of_rows_beyond(self, x: Rows, inputs: InputEncoder) -> None:
        if self._beyond(x, _UNLIKE_MARGIN).mean() >= _LEAST_WARNED_SHARE:
            self.warn_of_unlike_rows(x, inputs)

    def warn_of_unlike_rows(self, x: Rows, inputs: InputEncoder) -> None:
        x = np.where(np.isin(np.arange(x.shape[1]), self.times), np.nan, x) if self.times else x
        # A few rows are enough to clear a long table.
        is_often = self._unlike(x[:: -(-len(x) // _BLOCK_ROWS)]).mean() >= _LEAST_WARNED_SHARE
        if not (unlike := self._unlike(x) if is_often else self._beyond(x, _FAR_MARGIN)).any():
            return
        some = x[unlike][:_BLOCK_ROWS]
        squares = np.nan_to_num(some - self.rows[_squared_distances(some, self.rows).argmin(axis=1)]) ** 2
        # Logarithms, so that one far column does not hide the next.
        blame = {column.name: np.log1p(squares[:, column.features].sum(axis=1)).mean() for column in inputs.columns}
        least = min(0.5 * max(blame.values()), 1.5)
        names = [quoted(name) for name in sorted(blame, key=lambda name: -blame[name]) if blame[name] >= least]
        warnings.warn(
            f"{unlike.sum():,} of {len(x):,} rows are unlike the training rows, most of all in {listed(names)}. Check "
            "for swapped columns, other units, and codes such as -999. If they are real, trust their predictions less.",
            DataWarning,
            stacklevel=5,
        )
