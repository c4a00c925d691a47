"""What the model predicted for its training rows while they were left out. A report on those rows uses it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, UInt64

from stratagp.encoding.repeats import row_hashes


@dataclass(frozen=True, eq=False)
class HeldOut:
    hashes: UInt64[np.ndarray, " rows"]  # of the encoded inputs
    # Of a Student's t for each standardised target, or else each class's probability and no scale.
    centre: Float[np.ndarray, "rows outputs"]
    squared_scale: Float[np.ndarray, "rows outputs"] | None = None

    def places(self, x: Float[np.ndarray, "rows width"]) -> Int[np.ndarray, " rows"]:
        """Where each row is among those held out, or -1. Rows with the same inputs are matched in their order."""
        waiting: dict[int, list[int]] = {}
        for place, code in reversed(list(enumerate(self.hashes.tolist()))):
            waiting.setdefault(code, []).append(place)
        queues = (waiting.get(code, [-1]) for code in row_hashes(x).tolist())
        return np.array([queue.pop() if len(queue) > 1 else queue[0] for queue in queues])
