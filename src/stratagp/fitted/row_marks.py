"""A few hashes of the training rows, from which a report can tell whether it is looking at them again."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt64

from stratagp.encoding.repeats import row_hashes

_MOST_MARKS = 4096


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
