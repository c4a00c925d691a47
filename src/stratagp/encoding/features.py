"""Applying a column's rule to rows.

Two random rows differ by a mean square of 2 in a standardised number. Categories and cycles are scaled
to differ by about as much, so that each source column starts with a like weight in a kernel's distance.
"""

import hashlib

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.encoding.columns import CODE_WIDTH, CYCLE_SECONDS, MAX_ONE_HOT, ColumnInfo

# Far beyond any kernel's reach, and its square still fits in float32.
FARTHEST = 1e12
# A level with fewer rows cannot be told from noise, so it gets no direction of its own.
_MIN_ROWS_FOR_CODE = 3


def standardise(
    values: Float[np.ndarray, "*shape"],
    centre: float | Float[np.ndarray, " columns"],
    scale: float | Float[np.ndarray, " columns"],
) -> Float[np.ndarray, "*shape"]:
    """A new array of (values - centre) / scale, in which NaN stays NaN."""
    with np.errstate(over="ignore"):
        # Halved first, because the difference of two finite numbers can overflow.
        result = np.multiply(values, 0.5, dtype=np.float64)
        result -= 0.5 * centre
        result /= 0.5 * scale
    return np.clip(result, -FARTHEST, FARTHEST, out=result)


def measured_features(column: ColumnInfo, values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, "rows width"]:
    """The features of a number, or of a date in seconds."""
    parts = [standardise(values, column.centre, column.scale)]
    for cycle in column.cycles:
        angle = values % CYCLE_SECONDS[cycle] * (2 * np.pi / CYCLE_SECONDS[cycle])
        parts += [np.sin(angle), np.cos(angle)]
    if column.n_empty:
        parts.append(np.isnan(values).astype(np.float64))
    return np.nan_to_num(np.stack(parts, axis=1), copy=False)


class CategoryCodes:
    """A point for each level of a category, centred so that the origin stands for an unknown level."""

    def __init__(self, column: ColumnInfo) -> None:
        # No real level is blank, so "" can stand for the empty cell.
        levels = (*column.levels, "") if column.n_empty else column.levels
        counts = np.array((*column.counts, column.n_empty)[: len(levels)], dtype=np.float64)
        points = _points(levels, counts)
        points -= np.average(points, axis=0, weights=counts)
        self._points = np.vstack([points, np.zeros(column.width)])
        self._rows = {level: row for row, level in enumerate(levels)}

    def encode(self, labels: pl.Series) -> tuple[Float[np.ndarray, "rows width"], list[str]]:
        """The features of each label, and the labels that training did not have."""
        labels = labels.fill_null("")
        present = labels.unique(maintain_order=True).to_list()
        rows = [self._rows.get(label, len(self._rows)) for label in present]
        new = [label for label in present if label and label not in self._rows]
        return self._points[labels.replace_strict(present, rows, return_dtype=pl.Int64).to_numpy()], new


def _points(levels: tuple[str, ...], counts: Float[np.ndarray, " levels"]) -> Float[np.ndarray, "levels width"]:
    if len(levels) == 2:
        return np.array([[0.0], [np.sqrt(2)]])
    if len(levels) <= MAX_ONE_HOT:
        return np.eye(len(levels))
    # A hash gives each level a direction that is the same on every machine and need not be stored.
    digests = b"".join(hashlib.shake_128(level.encode()).digest(CODE_WIDTH) for level in levels)
    directions = np.frombuffer(digests, np.uint8).reshape(-1, CODE_WIDTH) - 127.5
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions[counts < _MIN_ROWS_FOR_CODE] = 0
    return np.column_stack([directions, np.log10(counts) / 2])
