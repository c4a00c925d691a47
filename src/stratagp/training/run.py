"""Everything about a run that changes from round to round. A checkpoint holds exactly this."""

from dataclasses import dataclass

from stratagp.training.history import History, Outcome
from stratagp.training.schedule import Schedule
from stratagp.training.step import State


@dataclass(frozen=True)
class Run:
    state: State
    # A state is known to be good only once a whole round that starts from it has been finite.
    good: State
    schedule: Schedule
    dtype: str
    good_step: int = 0
    objective: tuple[float, ...] = ()
    events: tuple[str, ...] = ()
    recoveries: int = 0
    caution: float = 1.0  # multiplies the learning rate

    @property
    def is_finished(self) -> bool:
        return self.good_step >= self.schedule.end

    def history(self, outcome: Outcome) -> History:
        """Up to the last good state."""
        return History(list(self.objective[: self.good_step]), outcome, list(self.events), self.dtype)
