"""Drawing a uniform random sample of a stream's rows in one pass. All processes end up with the same sample."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from stratagp.common.background import one_ahead
from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import match_names
from stratagp.encoding.cells import nameless
from stratagp.tables.grid import Body
from stratagp.tables.streaming.pieces import Piece, Pieces, like_earlier

MOST_ROWS = 200_000
_MOST_CELLS = 1 << 22
_FEWEST_ROWS = 2100
# This is more classes than a classifier allows, so a target with more distinct values is not tracked.
_MOST_LABELS = 1024
_MOST_NOTES = 10
# An arbitrary large seed. With a small one such as 0, the sampling keys could correlate with data generated from it.
_STREAM = 0x5A3D_91C7_E24B_F608
# Names for the bookkeeping columns, which no header can contain.
_KEY, _ORDER, _LINE, _EXTRA = "\0key", "\0order", "\0line", "\0extra"


class Sample(NamedTuple):
    """A random sample of a source's rows."""

    body: Body
    n_rows: int  # The number of rows in the whole source.
    n_own_rows: int  # The number of rows in this process's share.
    is_extra: pl.Series  # Marks the rows that are included only because their target might be a rare class.
    notes: list[str]


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames, after checking that their columns agree."""
    kinds: dict[str, str] = {}
    parts = [like_earlier(frame, kinds) for frame in frames]
    return pl.concat(parts, how="vertical_relaxed", rechunk=True)


class _Reservoir:
    """A reservoir sample: the rows with the smallest random keys, plus the first row of each label.

    The extra rows make sure that no rare class is missed.
    """

    def __init__(self, first: Body, label: str | None, rank: int) -> None:
        self.size = min(max(_MOST_CELLS // first.cells.width, _FEWEST_ROWS), MOST_ROWS)
        self.label, self.generator = label, np.random.default_rng([_STREAM, rank])
        self.labels: set[object] = set()
        self.frames: list[pl.DataFrame] = []
        self.n_rows, self.highest_key = 0, 1.0

    def _first_with_new_labels(self, cells: pl.DataFrame) -> list[int]:
        """Return the index of the first row of each label that has not been seen before."""
        if self.label is None or len(self.labels) > _MOST_LABELS or cells[self.label].dtype.is_nested():
            return []
        labels = nameless(cells[self.label])
        firsts = labels.arg_unique().head(_MOST_LABELS + 1)
        new = {label: row for label, row in zip(labels[firsts], firsts, strict=True) if label not in self.labels}
        self.labels |= set(new)
        return list(new.values()) if len(self.labels) <= _MOST_LABELS else []

    def add(self, piece: Piece) -> None:
        """Give each of a piece's rows a random key, and keep those that may end up in the sample."""
        cells, lines = piece.body.cells, piece.body.lines
        keys, is_first = self.generator.random(cells.height), np.zeros(cells.height, bool)
        is_first[self._first_with_new_labels(cells)] = True
        if len(keys) > self.size:
            self.highest_key = min(self.highest_key, np.partition(keys, self.size)[self.size])
        rows = np.flatnonzero((keys <= self.highest_key) | is_first)
        places = lines[rows].cast(pl.String) + f" of {quoted(piece.file, 300)}" if piece.file else lines[rows]
        marks = pl.Series(_KEY, keys[rows]), pl.Series(_ORDER, self.n_rows + rows), places.alias(_LINE)
        extra = pl.Series(_EXTRA, is_first[rows])
        # Selected text still refers to the whole piece's memory, so it is copied by writing it out and reading it back.
        self.frames.append(_unpacked(_packed(cells[rows].with_columns(*marks, extra))))
        self.n_rows += cells.height
        if sum(frame.height for frame in self.frames) > 1.5 * self.size:
            self.frames = [self.smallest(self.size)]
            self.highest_key = self.frames[0][_KEY][self.size - 1]

    def smallest(self, count: int) -> pl.DataFrame:
        """Return the `count` rows with the smallest keys, and the rows that were kept for their labels."""
        rows = _stacked(self.frames).sort(_KEY)
        wanted = pl.col(_EXTRA) & (len(self.labels) <= _MOST_LABELS)
        return rows.filter((pl.int_range(pl.len()) < count) | wanted)


def _packed(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="uncompressed", statistics=False)
    return buffer.getvalue()


def _unpacked(content: bytes) -> pl.DataFrame:
    return pl.read_parquet(io.BytesIO(content))


def sample_rows(pieces: Pieces, targets: Sequence[str] = ()) -> Sample:
    """Sample up to 200,000 rows, and a row of each rare label, in the source's order. A small source is kept whole."""
    reservoir, first, processes = None, None, pieces.processes
    notes: dict[str, None] = {}
    unusable: dict[str, str] = {}
    for piece in one_ahead(pieces):
        if reservoir is None:
            first = replace(piece.body, cells=piece.body.cells.clear())
            label = match_names(targets, first.cells.columns).get(targets[0]) if len(targets) == 1 else None
            reservoir = _Reservoir(first, label, processes.rank)
        reservoir.add(piece)
        unusable |= piece.body.unusable
        notes |= dict.fromkeys(piece.notes if len(notes) < _MOST_NOTES else ())
    counts = processes.gather_values(reservoir.n_rows if reservoir else 0)
    if reservoir is None or first is None or not all(counts):
        raise InputError(
            "There are too few rows for this many processes." if any(counts) else "There are no data rows."
        )
    count = -(-reservoir.size * reservoir.n_rows // sum(counts))
    share = reservoir.smallest(count).with_columns((pl.int_range(pl.len()) >= count).alias(_EXTRA)).sort(_ORDER)
    frames = [_unpacked(content) for content in processes.gather(_packed(share.drop(_KEY, _ORDER)))]
    rows = _stacked(frames)
    body = replace(first, cells=rows.drop(_LINE, _EXTRA), lines=rows[_LINE], unusable=unusable)
    return Sample(body, sum(counts), reservoir.n_rows, rows[_EXTRA], [*notes])
