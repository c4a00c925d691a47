"""The predictions for training rows that were made while they were held out, for use in reports on those rows."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, UInt64

from stratagp.encoding.repeats import row_hashes


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Held-out predictions for some training rows, which are identified by hashes of their inputs."""

    hashes: UInt64[np.ndarray, " rows"]  # Hashes of the encoded inputs.
    # The centre and squared scale of a Student's t for each standardised target. For a classifier, `centre` holds the
    # classes' probabilities, and there is no scale.
    centre: Float[np.ndarray, "rows outputs"]
    squared_scale: Float[np.ndarray, "rows outputs"] | None = None

    def places(self, x: Float[np.ndarray, "rows width"]) -> Int[np.ndarray, " rows"]:
        """Return each row's index among the held-out rows, or -1. Rows with equal inputs are matched in order."""
        waiting: dict[int, list[int]] = {}
        for index, code in reversed(list(enumerate(self.hashes.tolist()))):
            waiting.setdefault(code, []).append(index)
        queues = (waiting.get(code, [-1]) for code in row_hashes(x).tolist())
        return np.array([queue.pop() if len(queue) > 1 else queue[0] for queue in queues])
