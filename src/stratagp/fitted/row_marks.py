"""Hashes of the training rows, from which a report can tell whether it was given those rows and not new ones."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt64

from stratagp.encoding.repeats import row_hashes

_MOST_MARKS = 4096


@dataclass(frozen=True)
class RowMarks:
    """The 4,096 smallest hashes of the encoded training inputs, which for a large table are a random sample."""

    smallest: UInt64[np.ndarray, " marks"]

    @classmethod
    def of(cls, x: Float[np.ndarray, "rows width"]) -> "RowMarks":
        return cls(np.unique(row_hashes(x))[:_MOST_MARKS])

    @classmethod
    def unknown(cls) -> "RowMarks":
        """Return an empty set. A stream gets this, since hashes of its sample would make most rows look new."""
        return cls(np.zeros(0, np.uint64))

    def share_seen(self, x: Float[np.ndarray, "rows width"]) -> float | None:
        """Estimate the share of these rows that occurred in training. Return None if too few can be checked."""
        if not len(self.smallest):
            return None
        hashes = row_hashes(x)
        if len(self.smallest) == _MOST_MARKS:
            hashes = hashes[hashes <= self.smallest[-1]]
        return float(np.isin(hashes, self.smallest).mean()) if len(hashes) >= min(len(x), 5) else None
