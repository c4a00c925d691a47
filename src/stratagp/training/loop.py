"""The training loop, which takes any model, any objective and any Optax optimiser."""

import math
from dataclasses import replace
from functools import partial

import optax

from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.core.cache import private_cache
from stratagp.core.cluster import lost_peers_explained
from stratagp.core.compilation import Effort
from stratagp.core.deadline import NEVER, Deadline
from stratagp.core.runtime import one_blas_thread
from stratagp.layers import FullPosterior
from stratagp.models import Model
from stratagp.objectives import Objective, elbo
from stratagp.training.batches import Batches
from stratagp.training.blocks import Blocks
from stratagp.training.checkpoints import Checkpoint, Keeper, sigterm_raises
from stratagp.training.history import History, Interrupted, Outcome
from stratagp.training.progress import progress
from stratagp.training.rounds import AnyModel, Rounds
from stratagp.training.run import Run, run_from_stored, run_to_stored
from stratagp.training.runner import ROUND_STEPS, Runner
from stratagp.training.schedule import Schedule

# All fits use this one object, so that they share compiled code. The loop applies the learning rate.
_ADAM = optax.flatten(optax.adam(1.0, b2=0.99))
_FEWEST_TIMED_STEPS = 40


def _effort(model: Model, batches: Batches, max_steps: int, whole_table: bool, deadline: Deadline) -> Effort:
    """Choose how hard the compiler should optimise, from the number of kernel values that the run will compute.

    At each threshold, the extra time spent compiling equals the time that it saves in training.
    """
    rows = math.prod(batches.layout)
    work = max_steps * rows * max(model.floats_per_row, rows * whole_table)
    return "least" if work < 8e6 else "light" if work < 3e8 or deadline.seconds_left < 30 else "full"


def _in_time(run: Run, seconds_per_step: float, deadline: Deadline) -> Run:
    """Shorten the run's schedule so that it ends by the deadline, but not to fewer than 40 steps."""
    end = max(len(run.objective) + int(deadline.seconds_left / seconds_per_step), _FEWEST_TIMED_STEPS)
    return replace(run, schedule=run.schedule.cut_to(end))


def fit(
    model: AnyModel,
    data: Batch | Blocks,
    objective: Objective = elbo,
    optimizer: optax.GradientTransformation | None = None,
    *,
    learning_rate: float | None = None,
    natural_step: float = 0.0,
    max_steps: int = 5000,
    batch_size: int | None = None,
    anneal: bool = True,
    early_stopping: bool = True,
    tolerance: float = 0.003,
    dtype: str = "auto",
    seed: int = 0,
    label: str | None = None,
    checkpoint: Checkpoint | None = None,
    deadline: Deadline = NEVER,
) -> tuple[AnyModel, History]:
    """Train a model by maximising an objective with stochastic gradients.

    If a step is not finite, training returns to the last good state and tries more jitter, float64 or a smaller
    learning rate. See `build_deep_gp` for an example.

    Args:
        model: the model from which training starts. Every floating-point array in it is learnt, unless it is `Fixed`.
        data: the training rows, from `Batch.of`. They are not scaled.
        objective: a function from (model, batch, key) to `Terms`.
        optimizer: an Optax optimiser. The default is Adam.
        learning_rate: a factor on the optimiser's updates. The default is 0.01 for Adam, and 1 for your own optimiser.
        natural_step: if above 0, the last layer's q(u) takes natural-gradient steps of this size, at most 1.
        max_steps: the largest number of steps.
        batch_size: the number of rows in a minibatch. None uses every row in each step.
        anneal: whether to raise the rate over the first 10 steps, and lower it to zero over the last 30%.
        early_stopping: whether to finish early once the objective stops improving.
        tolerance: the objective has stopped improving once the last fifth of the steps gains less than this per row.
        dtype: "float32", "float64", or "auto", which starts in float32 and switches if that is not precise enough.
        seed: the seed of the minibatches and of the objective's random draws.
        label: if given, progress is shown on standard error under this name.
        checkpoint: where to save the run, and whether to resume it.
        deadline: a time by which to finish. The number of steps is reduced to meet it, but not below 40.

    Returns:
        The trained model, with NumPy float64 arrays, and the `History` of its training.

    Raises:
        TrainingError: more jitter, float64 and a smaller rate all failed to give finite steps.
        Interrupted: Ctrl-C was pressed. The exception holds the last good model.
    """
    blocks = data if isinstance(data, Blocks) else Blocks.of(data)
    whole_table = getattr(objective, "needs_whole_table", False)
    batches = Batches(blocks, batch_size, seed, not whole_table, model.patches_per_row)
    if whole_table and not (batches.is_whole and blocks.processes.n_processes == 1):
        raise InputError("This objective needs every row in each step. Leave batch_size as None.")
    if not 0 <= natural_step <= 1:
        raise InputError(f"natural_step must lie between 0 and 1, not {natural_step!r}.")
    if natural_step and not isinstance(getattr(getattr(model, "signal", None), "posterior", None), FullPosterior):
        raise InputError('Natural gradients need a last layer with covariance="full".')
    if dtype not in ("auto", "float32", "float64"):
        raise InputError(f'dtype must be "auto", "float32" or "float64", not {dtype!r}.')
    rate = learning_rate if learning_rate is not None else 0.01 if optimizer is None else 1.0
    runner = Runner(
        model,
        objective,
        optimizer or _ADAM,
        batches,
        natural_step > 0,
        _effort(model, batches, max_steps, whole_table, deadline),
    )
    schedule = Schedule.starting(max_steps, anneal, early_stopping, tolerance, minibatches=not batches.is_whole)
    rounds = Rounds(runner, model, rate, natural_step, dtype, schedule)
    run, keeper = rounds.first(), None
    if checkpoint is not None:
        settings = {
            "max_steps": max_steps,
            "anneal": anneal,
            "early_stopping": early_stopping,
            "tolerance": tolerance,
            "learning_rate": rate,
            "natural_step": natural_step,
            "batch_size": batch_size,
            "dtype": dtype,
            "the seed": seed,
            "the objective": getattr(getattr(objective, "func", objective), "__name__", ""),
        }
        keeper = Keeper(checkpoint, blocks, settings)
        run = keeper.restored(partial(run_from_stored, keeper, runner, run)) or run
    try:
        with (
            one_blas_thread(),
            private_cache(),
            progress(label, max_steps) as report,
            lost_peers_explained(),
            sigterm_raises(bool(keeper)),
        ):
            while not run.is_finished:
                before, run = run, rounds.after(run)
                run = _in_time(run, runner.seconds_per_step, deadline) if deadline else run
                if len(run.objective) > len(before.objective):
                    report(len(run.objective), run.schedule.end, run.objective[-ROUND_STEPS:])
                if keeper and keeper.is_due:
                    keeper.save(run_to_stored(run, runner))
    except KeyboardInterrupt:
        raise Interrupted(runner.model(run.good), run.history("interrupted")) from None
    finally:
        if keeper:
            keeper.save(run_to_stored(run, runner))
    limit: Outcome = "time limit" if deadline and run.schedule.end < max_steps else "step limit"
    return runner.model(run.good), run.history("converged" if run.schedule.converged(run.objective) else limit)
