"""What happened in training."""

from dataclasses import dataclass, field
from typing import Literal

from stratagp.models.base import Model

Outcome = Literal["converged", "step limit", "time limit", "interrupted"]


@dataclass
class History:
    """The record of a training run.

    Attributes:
        objective: the objective divided by the number of rows, before each step.
        outcome: why training ended: "converged", "step limit", "time limit" or "interrupted".
        events: sentences that describe any changes of precision, jitter or learning rate.
        dtype: the floating-point precision at the end.
        stage_starts: the step at which each stage of a fit began.
        leave_one_out_rmse: the leave-one-out root mean squared error of each standardised target, or None if the fit
            did not compute it.
    """

    objective: list[float] = field(default_factory=list)
    outcome: Outcome = "step limit"
    events: list[str] = field(default_factory=list)
    dtype: str = "float32"
    stage_starts: list[int] = field(default_factory=lambda: [0])
    leave_one_out_rmse: list[float] | None = None

    @property
    def converged(self) -> bool:
        """Whether training ran to its end. A sparse model's objective must also have stopped improving."""
        return self.outcome == "converged"


class Interrupted(KeyboardInterrupt):
    """The `KeyboardInterrupt` that `fit` raises on Ctrl-C, which carries the result so far.

    Attributes:
        model: the last model that is known to give a finite objective.
        history: the record of training up to that model.
    """

    def __init__(self, model: Model, history: History) -> None:
        super().__init__()
        self.model, self.history = model, history
