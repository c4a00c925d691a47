"""The state of a training run that changes from round to round, which is what a checkpoint holds."""

from dataclasses import asdict, dataclass, replace

import jax
import numpy as np

from stratagp.common.stored_values import Arrays, Contents, describe
from stratagp.core.stored_parts import to_stored
from stratagp.models import Model
from stratagp.training.checkpoints import Keeper
from stratagp.training.history import History, Outcome
from stratagp.training.runner import Runner
from stratagp.training.schedule import Schedule
from stratagp.training.step import State


@dataclass(frozen=True)
class Run:
    """The state of a training run between two rounds of steps."""

    state: State
    # The latest state from which a whole round of steps was finite. Training returns to it after a failure.
    good: State
    schedule: Schedule
    dtype: str
    good_step: int = 0
    objective: tuple[float, ...] = ()
    events: tuple[str, ...] = ()
    recoveries: int = 0
    caution: float = 1.0  # A factor on the learning rate, which is lowered after failures.

    @property
    def is_finished(self) -> bool:
        return self.good_step >= self.schedule.end

    def history(self, outcome: Outcome) -> History:
        """Return the record of the run up to its last good state."""
        return History(list(self.objective[: self.good_step]), outcome, list(self.events), self.dtype)


def _layout(model: Model) -> object:
    """Describe the model's structure and the shapes of its arrays, so that two models can be compared."""
    arrays: Arrays = {}
    return [describe(to_stored(model), "", arrays), [list(array.shape) for array in arrays.values()]]


def run_to_stored(run: Run, runner: Runner) -> Contents:
    """Convert a run to the values that a checkpoint stores."""
    fields = dict(vars(run))
    contents = {"schedule": asdict(fields.pop("schedule")), "objective": np.array(fields.pop("objective"))}
    for name in ("state", "good"):
        state = fields.pop(name)
        contents[name] = runner.model(state), jax.tree.leaves(state.optimizer)
    return contents | {"run": fields}


def run_from_stored(keeper: Keeper, runner: Runner, fresh: Run, stored: Contents) -> Run:
    """Rebuild a run from a checkpoint, and refuse it if its model or optimiser differs from those of `fresh`."""
    if _layout(stored["state"][0]) != _layout(runner.model(fresh.state)):
        raise keeper.refusal("its model has other layers, kernels or sizes")
    if list(map(np.shape, stored["state"][1])) != list(map(np.shape, jax.tree.leaves(fresh.state.optimizer))):
        raise keeper.refusal("it was trained with another optimiser")
    state, good = (runner.start(stored[name][0], stored["run"]["dtype"], stored[name][1]) for name in ("state", "good"))
    objective = tuple(stored["objective"].tolist())
    run = Run(state, good, Schedule(**stored["schedule"]), objective=objective, **stored["run"])
    return replace(run, events=(*run.events, f"Resumed from step {len(objective):,}."))
