"""`fit`: any model, any objective, any Optax optimiser."""

from typing import Any, TypeVar

import equinox as eqx
import numpy as np
import optax

from stratagp.core.batch import Batch
from stratagp.core.errors import InputError, TrainingError
from stratagp.core.parameters import Fixed, find_parts, map_parts, replace
from stratagp.core.runtime import one_blas_thread, precision
from stratagp.layers import FullPosterior, GPLayer
from stratagp.likelihoods.real import Gaussian, Heteroscedastic, NormalNoise, StudentT
from stratagp.models import DeepGP, Model
from stratagp.objectives import Objective, elbo
from stratagp.training.batches import Batches
from stratagp.training.history import History
from stratagp.training.progress import progress
from stratagp.training.runner import ROUND_STEPS, Runner
from stratagp.training.schedule import Schedule

AnyModel = TypeVar("AnyModel", bound=Model)

# One object for all fits, so that they share compiled code. The loop applies the learning rate.
_ADAM = optax.flatten(optax.adam(1.0, b2=0.99))
_FLOAT32_JITTER = 1e-5
# Below this ratio of noise to signal variance, float32's jitter is a large part of the noise.
_FLOAT32_NOISE_RATIO = 1e-3
_MOST_RECOVERIES = 8


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during training. `model` is the last good one."""

    def __init__(self, model: Any, history: History) -> None:
        super().__init__()
        self.model, self.history = model, history


def _with_jitter(model: AnyModel, factor: float = 1.0, least: float = 0.0) -> AnyModel:
    def change(layer: GPLayer) -> GPLayer:
        return replace(layer, jitter=Fixed(np.clip(factor * layer.jitter.value, least, 1e-2)))

    return map_parts(GPLayer, change, model)


@eqx.filter_jit
def _signal_variance(model: Model) -> Any:
    return model.signal_variance()


def _is_nearly_noise_free(model: Model) -> bool:
    if not isinstance(model.likelihood, Gaussian | Heteroscedastic | StudentT):
        return False
    with precision(np.float64):
        return bool(model.likelihood.variance.value.min() < _FLOAT32_NOISE_RATIO * float(_signal_variance(model)))


def _natural_sizes(model: Model, size: float, steps: np.ndarray) -> np.ndarray:
    """Gaussian noise allows the full step at once. Other likelihoods overshoot until q is near its optimum."""
    if isinstance(model.likelihood, NormalNoise):
        return np.full(len(steps), size)
    return size * 1e-3 ** np.maximum(1 - steps / 60, 0)


def fit(
    model: AnyModel,
    data: Batch,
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
) -> tuple[AnyModel, History]:
    """Maximise `objective`, and return the trained model, in NumPy float64, with its history.

    Args:
        optimizer: Adam if None.
        learning_rate: multiplies the optimiser's updates. Default: 0.01 for Adam, and 1 for your own.
        natural_step: if above 0, the last layer's q(u) takes natural-gradient steps of this size, at most 1.
        batch_size: None uses every row in each step.
        anneal: warm up, and lower the rate to zero over the last 30% of the steps.
        early_stopping: end once a fifth more training gains less than `tolerance` per row.
        dtype: "float32", "float64", or "auto", which starts in float32 and switches when that falls short.
        label: if given, progress is shown on standard error under this name.

    Raises:
        TrainingError: more jitter, float64 and a smaller rate all failed to give finite steps.
        Interrupted: on Ctrl-C.
    """
    whole_table = getattr(objective, "needs_whole_table", False)
    if whole_table and batch_size is not None and batch_size < len(data.x):
        raise InputError("This objective needs every row in each step. Leave batch_size as None.")
    if natural_step and not (isinstance(model, DeepGP) and isinstance(model.signal.posterior, FullPosterior)):
        raise InputError('Natural gradients need a last layer with covariance="full".')
    if dtype not in ("auto", "float32", "float64"):
        raise InputError(f'dtype must be "auto", "float32" or "float64", not {dtype!r}.')
    rate = learning_rate if learning_rate is not None else 0.01 if optimizer is None else 1.0
    starts_precise = dtype == "float64" or (dtype == "auto" and _is_nearly_noise_free(model))
    history = History(dtype="float64" if starts_precise else "float32")
    batches = Batches(data, batch_size, seed, split=not whole_table)
    schedule = Schedule(max_steps, anneal, early_stopping, tolerance, batches.per_epoch > 1)
    runner = Runner(model, objective, optimizer or _ADAM, batches, natural_step > 0)

    own_jitter = min((float(layer.jitter.value) for layer in find_parts(GPLayer, model)), default=0)
    if history.dtype == "float32":
        model = _with_jitter(model, least=_FLOAT32_JITTER)
    # A state is known to be good only once a whole round that starts from it has been finite.
    state = good = runner.start(model, history.dtype)
    good_step, recoveries, caution = 0, 0, 1.0
    try:
        with one_blas_thread(), progress(label, max_steps) as report:
            while True:
                done = len(history.objective)
                steps = done + np.arange(ROUND_STEPS)
                pace = caution * schedule.rates(steps)
                sizes = _natural_sizes(model, natural_step, steps) * np.maximum(pace, 0.1 * caution)
                # After the last step, one more checks the final state.
                count = int(np.clip(schedule.end - done, 1, ROUND_STEPS))
                new_state, values = runner.run(state, done, count, rate * pace, sizes)
                can_switch = dtype == "auto" and history.dtype == "float32"

                if not np.isfinite(values).all():
                    model, recoveries = runner.model(good), recoveries + 1
                    if recoveries > _MOST_RECOVERIES:
                        history.outcome = "failed"
                        raise TrainingError(
                            f"Training gave non-finite values near step {done}, even with more jitter and a smaller "
                            'rate. Try a smaller learning_rate or dtype="float64", and check a kernel of your own.',
                            model,
                        )
                    if can_switch and recoveries > 1:
                        history.dtype, remedy = "float64", "float64"
                    else:
                        model, caution = _with_jitter(model, 10), caution * (0.3 if recoveries > 1 else 1)
                        remedy = "more jitter and a smaller rate" if recoveries > 1 else "more jitter"
                    history.events.append(f"A step near {done} was not finite: went on from {good_step} with {remedy}.")
                    del history.objective[good_step:]
                    state = good = runner.start(model, history.dtype)
                    continue

                good, good_step = state, done
                if done >= schedule.end:
                    break
                state = new_state
                history.objective.extend(values.tolist())
                schedule.observe(history.objective)
                report(len(history.objective), schedule.end, float(values.mean()))
                if can_switch and done % 200 == 100 and _is_nearly_noise_free(model := runner.model(state)):
                    history.dtype = "float64"
                    history.events.append(f"The data is nearly noise-free: switched to float64 at step {done}.")
                    state = runner.start(_with_jitter(model, 0, own_jitter), "float64")
                    good, good_step = state, len(history.objective)
    except KeyboardInterrupt:
        history.outcome = "interrupted"
        del history.objective[good_step:]
        raise Interrupted(runner.model(good), history) from None
    if schedule.converged(history.objective):
        history.outcome = "converged"
    return runner.model(good), history
