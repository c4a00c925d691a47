"""Trains all members together, so that they have had equally many steps at a time limit, Ctrl-C or a checkpoint."""

import time
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from stratagp.common.stored_values import Contents
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.core.parts import map_leaves
from stratagp.fitting.contracts import Context
from stratagp.fitting.default.plan import Plan
from stratagp.fitting.default.problem import Indices, Problem
from stratagp.gp.deep.backend import Backend
from stratagp.gp.deep.objective import Mix
from stratagp.gp.deep.training import State, choose_blocks, kl_weight, learning_rates, mean_weights, take_step
from stratagp.gp.deep.weights import Parameters
from stratagp.training import History
from stratagp.training.blocks import Blocks
from stratagp.training.checkpoints import Keeper, sigterm_raises
from stratagp.training.history import Outcome
from stratagp.training.progress import progress

# The steps in one round. The batches of neighbouring rows are chosen anew for each round.
_ROUND_STEPS = 25
# A fit takes at least this many steps, even if its time is already up.
_FEWEST_STEPS = 10
# For batches of up to this many rows, NumPy's overhead exceeds its arithmetic, so the members share each call.
_MOST_BATCHED_ROWS = 128
# The parts of the plan that a resumed run must share with its checkpoint.
_CHECKED = ("n_members", "n_steps", "block_rows", "learning_rate", "hidden_widths", "dtype")


class Run(NamedTuple):
    """One member's training: its target, and the rows that it may see."""

    problem: Problem
    rows: Indices


@dataclass(frozen=True)
class Training:
    """The state of training between two rounds of steps, which is what a checkpoint holds."""

    states: list[State]  # of each run
    objective: tuple[float, ...] = ()  # at each step, as the mean over the runs
    seconds_per_step: float = 0.0  # of all runs together

    def to_stored(self) -> Contents:
        members = [[*state.parameters, *state[1:]] for state in self.states]
        return {"members": members, "objective": np.array(self.objective), "seconds": self.seconds_per_step}

    @classmethod
    def from_stored(cls, stored: Contents) -> Self:
        states = [State(Parameters(*arrays[:3]), *arrays[3:]) for arrays in stored["members"]]
        return cls(states, tuple(stored["objective"].tolist()), stored["seconds"])


def _batches(runs: list[Run], plan: Plan) -> list[list[int]]:
    """Group the runs that take their steps together, as one batch of arrays."""

    def kind(place: int) -> tuple[int, ...]:
        size = min(plan.block_rows, len(runs[place].rows))
        return id(runs[place].problem), size, 0 if plan.uses_jax or size <= _MOST_BATCHED_ROWS else place

    return [list(places) for _, places in groupby(range(len(runs)), kind)]


def _one_round(
    runs: list[Run], training: Training, rates: np.ndarray, plan: Plan, seed: int, places: list[int]
) -> tuple[list[State], np.ndarray]:
    """Take one round of steps for the runs with the indices `places`.

    The random numbers are seeded by the step's number, so that a resumed run draws the same ones.
    """
    problem, done, backend = runs[places[0]].problem, len(training.objective), Backend(plan.uses_jax)
    layout, prior, are_classes = problem.layout, problem.prior, problem.targets.are_classes

    def draws_for(place: int) -> tuple[np.ndarray, np.ndarray]:
        generator, rows = np.random.default_rng([seed, place, done + 1]), runs[place].rows
        w, size = mean_weights(layout, prior, training.states[place].parameters), min(plan.block_rows, len(rows))
        blocks = choose_blocks(w, problem.basis, rows, len(rates), size, generator)
        return blocks, generator.standard_normal((len(rates), len(prior.first_stds)), np.float32)

    blocks, base_samples = (np.stack(part, axis=1) for part in zip(*backend.map(draws_for, places), strict=True))
    basis, targets = problem.basis.take(blocks), problem.targets.take(blocks).astype(plan.dtype)
    state = map_leaves(lambda *parts: np.vstack(parts), *(training.states[place] for place in places))
    counts = [len(runs[place].rows) for place in places]
    n_rows = np.array([[count / kl_weight(count, are_classes)] for count in counts], plan.dtype)
    hidden = np.array([problem.hidden_shares[place % 2] for place in places], plan.dtype)[:, None, None]
    mix = Mix(hidden, np.full_like(hidden, problem.evidence_share))
    step, losses = partial(backend.run(take_step), layout, prior), []
    for turn, schedule in enumerate(np.c_[rates, done + 1 + np.arange(len(rates))].astype(plan.dtype)):
        state, loss = step(state, schedule, base_samples[turn], basis.take(turn), targets.take(turn), mix, n_rows)
        losses.append(loss)
    state = map_leaves(np.asarray, state)
    return [map_leaves(itemgetter([row]), state) for row in range(len(places))], np.array(losses)


def _after_a_round(runs: list[Run], training: Training, end: int, plan: Plan, seed: int) -> Training:
    began, done = time.perf_counter(), len(training.objective)
    rates = plan.learning_rate * learning_rates(end)[done : done + _ROUND_STEPS]
    results = Backend(plan.uses_jax).map(partial(_one_round, runs, training, rates, plan, seed), _batches(runs, plan))
    losses = np.hstack([losses for _, losses in results])
    objective = -np.sum(losses, axis=1, where=np.isfinite(losses)) / np.maximum(np.isfinite(losses).sum(axis=1), 1)
    states = [state for states, _ in results for state in states]
    return Training(states, (*training.objective, *objective.tolist()), (time.perf_counter() - began) / len(rates))


def train(runs: list[Run], plan: Plan, rows: Batch, context: Context) -> tuple[Training, History]:
    """Train the runs on a table of `rows`. After Ctrl-C, the result is that of the last whole round."""
    keeper, training, end = None, None, plan.n_steps
    if context.checkpoint:
        settings = {f"the plan's {name}": value for name, value in asdict(plan).items() if name in _CHECKED}
        blocks = Blocks.of(rows, current_process_group()) if context.stream else Blocks.of(rows)
        sizes = [len(run.problem.prior.usual) for run in runs]
        keeper = Keeper(context.checkpoint, blocks, settings | {"the seed": context.seed, "the members' size": sizes})
        training = keeper.restored(Training.from_stored, mark="members")
    events = [f"Resumed from step {len(training.objective):,}."] if training else keeper.events if keeper else []
    if training is None:
        starts = (np.random.default_rng([context.seed, place]) for place in range(len(runs)))
        training = Training([run.problem.start(run.rows, start) for run, start in zip(runs, starts, strict=True)])

    outcome: Outcome = "converged" if end >= 3 * _ROUND_STEPS else "step limit"
    if not context.deadline.seconds_left and max(len(training.objective), _FEWEST_STEPS) < end:
        end, outcome = _FEWEST_STEPS, "time limit"
    try:
        with progress(context.label("Training"), end) as report, sigterm_raises(bool(keeper)):
            while len(training.objective) < end:
                training = _after_a_round(runs, training, end, plan, context.seed)
                affordable = len(training.objective) + context.deadline.seconds_left / training.seconds_per_step
                if affordable < end:
                    end, outcome = int(affordable), "time limit"
                report(len(training.objective), end, training.objective[-_ROUND_STEPS:])
                if keeper and keeper.is_due:
                    keeper.save(training.to_stored())
    except KeyboardInterrupt:
        outcome = "interrupted"
    finally:
        if keeper:
            keeper.save(training.to_stored())
    return training, History(list(training.objective), outcome, events, plan.dtype)
