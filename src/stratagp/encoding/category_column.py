"""Encodes a categorical column."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import polars as pl
from annotated_types import Gt
from jaxtyping import Float

from stratagp.common.messages import counted, listed, quoted
from stratagp.encoding.cells import NO_BREAK_SPACES, as_labels
from stratagp.encoding.columns import CONSTANT, EMPTY, ColumnEncoder, Encoded, LeftOut, RowCount

MAX_ONE_HOT = 20
MAX_LEVELS = 100_000
# A level's index is stored times this unit. It survives rounding to six decimals and to float32, and adds little to a
# distance.
LEVEL_UNIT = 2.0**-18
_CODE_WIDTH = 8
_FEW_ROWS = 256


@dataclass(frozen=True)
class CategoryColumn(ColumnEncoder):
    """Encodes each of `levels`, listed commonest first, as a vector. Empty cells are a level if training had any."""

    name: str
    levels: tuple[str, ...]
    counts: tuple[Annotated[RowCount, Gt(0)], ...] = ()
    n_empty: RowCount = 0
    features: tuple[int, ...] = ()
    kind: Literal["category"] = "category"
    # With many levels, each is encoded as a fixed vector. Levels with fewer rows than this do not get their own.
    fewest_coded_rows: RowCount = 1
    is_numbered: bool = False  # whether the last feature is the level's index, by which a model can look it up

    def __post_init__(self) -> None:
        if not len(set(self.levels)) == len(self.levels) == len(self.counts) > 0:
            raise ValueError("a category needs different levels, and a count of each")

    def __getstate__(self) -> dict[str, object]:
        # Without the caches, so that using an encoder does not change its pickle.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def fit(cls, labels: pl.Series, name: str) -> "CategoryColumn | LeftOut":
        tally = labels.drop_nulls().alias("level").value_counts(name="count")
        tally = tally.sort(["count", "level"], descending=[True, False]).head(MAX_LEVELS)
        if tally.height + bool(labels.null_count()) < 2:
            return LeftOut(name, CONSTANT if tally.height else EMPTY)
        return cls(name, tuple(tally["level"]), tuple(tally["count"]), labels.null_count())

    @property
    def width(self) -> int:
        return self.points.shape[1]

    @cached_property
    def _rows(self) -> dict[str, int]:
        # No real level is blank, so "" can stand for the empty cell.
        return {level: row for row, level in enumerate(self.levels + ("",) * bool(self.n_empty))}

    @cached_property
    def points(self) -> Float[np.ndarray, "levels+1 width"]:
        """The features of each level, centred on their mean. The last row, all zeros, is for an unknown level."""
        counts = np.array((*self.counts, self.n_empty)[: len(self._rows)], dtype=np.float64)
        if len(counts) <= MAX_ONE_HOT:
            points = np.array([[0.0], [np.sqrt(2)]]) if len(counts) == 2 else np.eye(len(counts))
        else:
            points = _hashed_points([*self._rows], counts, self.fewest_coded_rows)
        points = points - np.average(points, axis=0, weights=counts)
        if self.is_numbered:
            points = np.c_[points, LEVEL_UNIT * (1 + np.arange(len(points)))]
        return np.vstack([points, np.zeros(points.shape[1])])

    @cached_property
    def _respelt(self) -> dict[str, str]:
        """Maps a spelling with ordinary spaces to its level, for files before format 4, which kept no-break spaces."""
        plain = str.maketrans(dict.fromkeys(NO_BREAK_SPACES, " "))
        return {spelt: level for level in self.levels if (spelt := level.translate(plain)) not in self._rows}

    def _row_of(self, label: str) -> int:
        label = self._respelt.get(label, label)
        if label not in self._rows and label.lower() in ("true", "false"):
            # Programs write true and false in different cases.
            label = next((level for level in self.levels if level.lower() == label.lower()), label)
        return self._rows.get(label, -1)

    @property
    def rows_by_spelling(self) -> dict[str, int]:
        """Maps each accepted spelling to its row of `points`. An empty cell maps to -1 if training had none."""
        truths = [case(truth) for truth in ("true", "false") for case in (str.lower, str.title, str.upper)]
        labels = (*self._rows, *self._respelt, "", *truths)
        return {label: row for label in labels if (row := self._row_of(label)) >= 0 or not label}

    def encode(self, series: pl.Series) -> Encoded:
        if len(series) <= _FEW_ROWS and all(cells := series.to_list()) and self._rows.keys() >= set(cells):
            # This shortcut skips `as_labels`, which takes a millisecond however few the cells are.
            return Encoded(self.points[[self._rows[cell] for cell in cells]], np.zeros(len(cells), bool))
        labels = as_labels(series)
        filled = labels.fill_null("")
        rows = {label: self._row_of(label) for label in filled.unique(maintain_order=True)}
        features = self.points[filled.replace_strict(rows, return_dtype=pl.Int64).to_numpy()]
        new_levels = tuple(label for label, row in rows.items() if label and row < 0)
        return Encoded(features, labels.is_null().to_numpy(), new_levels)

    def summary(self) -> str:
        examples = listed([quoted(level, 24) for level in self.levels], 3)
        return f"category: {counted(len(self.levels), 'level')} ({examples})"


def is_numbered(features: Float[np.ndarray, "rows width"]) -> bool:
    """Return whether a category's last feature holds level indices. Unlike centred features, those are never < 0."""
    return features.shape[1] == _CODE_WIDTH + 2 and features[:, -1].min() >= 0 and features[:, -1].max() > 0


def _hashed_points(
    levels: list[str], counts: Float[np.ndarray, " levels"], fewest_rows: int
) -> Float[np.ndarray, "levels width"]:
    # A hash gives each level a direction that is the same on every machine and need not be stored.
    digests = b"".join(hashlib.shake_128(level.encode()).digest(_CODE_WIDTH) for level in levels)
    directions = np.frombuffer(digests, np.uint8).reshape(-1, _CODE_WIDTH) - 127.5
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions[counts < fewest_rows] = 0
    return np.column_stack([directions, np.log10(counts) / 2])
