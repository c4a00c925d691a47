"""A few hashes of the training rows, from which a report can tell whether it is looking at them again."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt64

_MOST_MARKS = 4096


def row_hashes(x: Float[np.ndarray, "rows width"]) -> UInt64[np.ndarray, " rows"]:
    hashes = np.zeros(len(x), np.uint64)
    for column in x.T:
        # Rounded, so that a row still matches after a trip through a text file.
        hashes ^= np.rint(np.clip(column, -1e9, 1e9) * 1e5).astype(np.int64).view(np.uint64)
        hashes = (hashes + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


@dataclass(frozen=True)
class RowMarks:
    """The smallest hashes of the encoded inputs: all of a small table's, and a fair sample of a large one's."""

    smallest: UInt64[np.ndarray, " marks"]

    @classmethod
    def of(cls, x: Float[np.ndarray, "rows width"]) -> "RowMarks":
        return cls(np.unique(row_hashes(x))[:_MOST_MARKS])

    @classmethod
    def unknown(cls) -> "RowMarks":
        """For a stream: the marks of its sample would call most training rows new."""
        return cls(np.zeros(0, np.uint64))

    def share_seen(self, x: Float[np.ndarray, "rows width"]) -> float | None:
        """The share of these rows whose inputs were in the training table, or None if too few can be judged."""
        if not len(self.smallest):
            return None
        hashes = row_hashes(x)
        if len(self.smallest) == _MOST_MARKS:
            hashes = hashes[hashes <= self.smallest[-1]]
        return float(np.isin(hashes, self.smallest).mean()) if len(hashes) >= min(len(x), 5) else None
