"""What the default fit does, as a pure function of the arguments and the table's size. See docs/defaults.md."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stratagp.core.runtime import pick_device
from stratagp.fitting.settings import DeepSettings, hidden_widths


class Effort(NamedTuple):
    n_members: int
    n_steps: int
    block_rows: int
    learning_rate: float
    points_per_row: float
    most_streamed_rows: int


EFFORTS = {
    "quick": Effort(2, 150, 192, 0.12, 1.5, 500_000),
    "normal": Effort(4, 400, 256, 0.07, 2.0, 2_000_000),
    "best": Effort(8, 1000, 384, 0.05, 3.0, 10**18),
}
# Up to this size, one expert holds every row, and each training run of a regression gives two members, at antithetic
# draws of its weights.
SMALL_TABLE_ROWS = 640
# From this size, the folds are a small part of the table, so the cross-validated members are also the final ones.
LARGE_TABLE_ROWS = 2500
# From this size, half as many members are enough, since the hidden layer is well determined. A GPU also saves more time
# than compiling for it costs.
HUGE_TABLE_ROWS = 200_000


@dataclass(frozen=True)
class Plan:
    n_members: int
    n_steps: int
    block_rows: int
    learning_rate: float
    hidden_widths: tuple[int, ...]
    ard: bool
    dtype: str  # the precision of training
    likelihood: str
    keep_rows: bool
    points_per_row: float
    most_points: int
    most_streamed_rows: int
    uses_jax: bool
    cell_rows: int = 96

    def n_points(self, n_rows: int) -> int:
        """Return the number of pseudo-inputs for a member that is conditioned on `n_rows` rows."""
        # A small table gets up to twice as many per row, since they cost little there and matter most.
        return min(round(self.points_per_row * max(n_rows, min(2 * n_rows, 384))), self.most_points)

    def fold_rows(self, n_rows: int) -> int:
        """Return the size of each member's fold, where the rows are independent."""
        if n_rows < LARGE_TABLE_ROWS:
            return math.ceil(n_rows / max(self.n_members, 4))
        return min(max(n_rows // 12, 1200 // self.n_members), 2000)

    def n_experts(self, n_rows: int) -> int:
        """Return the number of cells. Each has about `cell_rows` rows, unless the points are too few for that."""
        return 1 if n_rows <= SMALL_TABLE_ROWS else math.ceil(min(n_rows, self.most_points) / self.cell_rows)


def plan_for(
    settings: DeepSettings, n_rows: int, width: int, is_streamed: bool = False, classifies: bool = False
) -> Plan:
    """Decide every size of the default fit, for a table of `n_rows` rows and `width` features."""
    effort = EFFORTS[settings.effort]
    rate = settings.learning_rate or effort.learning_rate
    # A larger table shows finer detail, which takes more steps to learn, especially from class labels. A smaller
    # learning rate also needs more steps.
    factors = [0.625, 1.4, 1.5, 4] if classifies else [0.625, 0.85, 1, 4]
    more_steps = np.interp(math.log(n_rows), np.log([500, 2500, 8000, 128_000]), factors)
    more_steps *= np.clip(effort.learning_rate / rate, 1, 10)
    # This bounds the size of the model file, and the sums that a stream keeps in memory.
    most_points = min(2**15 if is_streamed else 2**16, max(2**23 // width, 2048))
    if settings.keep_rows and settings.memory:
        most_points = min(most_points, settings.memory)
    # A small classification overfits if each block holds most of its rows.
    block_rows = effort.block_rows // (2 if classifies and n_rows <= SMALL_TABLE_ROWS else 1)
    wants_gpu = settings.device == "gpu" or (settings.device == "auto" and n_rows >= HUGE_TABLE_ROWS)
    return Plan(
        n_members=effort.n_members // (2 if n_rows >= HUGE_TABLE_ROWS else 1),
        n_steps=settings.max_steps or round(effort.n_steps * more_steps),
        block_rows=min(settings.batch_size or block_rows, 1024),  # A step's cost is cubic in its rows.
        learning_rate=rate,
        hidden_widths=tuple(hidden_widths(settings, 2, 8)),
        ard=settings.ard,
        # Small batches take no longer in float64, which copes with lower noise and stronger trends.
        dtype=settings.dtype if settings.dtype != "auto" else "float64" if n_rows <= 128 else "float32",
        likelihood=str(settings.likelihood),
        keep_rows=settings.keep_rows,
        points_per_row=effort.points_per_row,
        most_points=most_points,
        most_streamed_rows=effort.most_streamed_rows,
        uses_jax=wants_gpu and pick_device(settings.device) is not None,
    )
