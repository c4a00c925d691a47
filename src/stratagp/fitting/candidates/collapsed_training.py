"""Training all collapsed candidates side by side, so that a time limit, Ctrl-C or a checkpoint finds them level."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from stratagp.common.process_group import ALONE
from stratagp.core.batch import Batch
from stratagp.fitting.policy import Training
from stratagp.fitting.procedure import Context
from stratagp.gp import Sites
from stratagp.gp.ascent import ROUND_STEPS, Ascent
from stratagp.gp.bound import Bound
from stratagp.training import History
from stratagp.training.blocks import Blocks
from stratagp.training.checkpoints import Keeper, sigterm_raises
from stratagp.training.history import Outcome
from stratagp.training.progress import progress
from stratagp.training.schedule import Schedule

# Per row. Training slows down and ends once a fifth more of it gains less.
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Runs:
    """All that changes from round to round. A checkpoint holds exactly this."""

    ascents: list[Ascent]
    schedule: Schedule
    objective: tuple[float, ...] = ()  # the mean over the runs
    events: tuple[str, ...] = ()

    def after_a_round(self, bounds: list[Bound], rate: float, seed: int) -> Self:
        """The random numbers follow from the step, so that a resumed run draws the same ones."""
        done = len(self.objective)
        rates = rate * self.schedule.rates(np.arange(done, min(done + ROUND_STEPS, self.schedule.end)))
        rounds = [
            ascent.advanced(bound, done, rates, np.random.default_rng([seed, place, done + 1]))
            for place, (ascent, bound) in enumerate(zip(self.ascents, bounds, strict=True))
        ]
        objective = self.objective + tuple(np.mean([values for _, values in rounds], axis=0).tolist())
        ascents = [ascent for ascent, _ in rounds]
        return replace(self, ascents=ascents, schedule=self.schedule.after(objective), objective=objective)

    def to_stored(self) -> dict[str, object]:
        return {"ascents": self.ascents, "schedule": asdict(self.schedule), "objective": np.array(self.objective)}

    @classmethod
    def from_stored(cls, stored: dict) -> Self:
        ascents, objective = [Ascent(*parts) for parts in stored["ascents"]], tuple(stored["objective"].tolist())
        return cls(ascents, Schedule(**stored["schedule"]), objective, (f"Resumed from step {len(objective):,}.",))

    def history(self, outcome: Outcome, dtype: str) -> History:
        return History(list(self.objective), outcome, list(self.events), dtype)


def train(
    bounds: list[Bound], sites: list[Sites], training: Training, rows: Batch, context: Context
) -> tuple[list[Ascent], History]:
    """After Ctrl-C, the result is that of the last whole round, and its history says so."""
    end, dtype, runs, keeper = training.max_steps, bounds[0].features.linear.dtype.name, None, None
    if context.checkpoint:
        settings = asdict(training) | {"the seed": context.seed, "the number of runs": len(bounds)}
        keeper = Keeper(context.checkpoint, Blocks.of(rows, ALONE), settings)
        runs = keeper.restored(Runs.from_stored)
    if runs is None:
        schedule = Schedule.starting(end, True, training.early_stopping, _TOLERANCE, minibatches=False)
        generators = (np.random.default_rng([context.seed, place]) for place in range(len(bounds)))
        runs = Runs(
            list(map(Ascent.start, bounds, sites, generators)), replace(schedule, fewest_steps=training.fewest_steps)
        )
    try:
        with progress(context.label("Training"), end) as report, sigterm_raises(bool(keeper)):
            while len(runs.objective) < runs.schedule.end:
                start, runs = time.perf_counter(), runs.after_a_round(bounds, training.learning_rate, context.seed)
                if context.deadline:
                    affordable = int(ROUND_STEPS * context.deadline.seconds_left / (time.perf_counter() - start))
                    cut = runs.schedule.cut_to(len(runs.objective) + affordable)
                    end, runs = end if cut is runs.schedule else 0, replace(runs, schedule=cut)
                report(len(runs.objective), runs.schedule.end, runs.objective[-ROUND_STEPS:])
                if keeper and keeper.is_due:
                    keeper.save(runs.to_stored())
    except KeyboardInterrupt:
        return runs.ascents, runs.history("interrupted", dtype)
    finally:
        if keeper:
            keeper.save(runs.to_stored())
    limit: Outcome = "step limit" if end else "time limit"
    return runs.ascents, runs.history("converged" if runs.schedule.converged(runs.objective) else limit, dtype)
