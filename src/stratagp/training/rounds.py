"""Running one round of training steps, and recovering from values that are not finite or from too little precision."""

from dataclasses import dataclass
from dataclasses import replace as changed
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import TrainingError
from stratagp.core.arrays import Array
from stratagp.core.compilation import one_off
from stratagp.core.parameters import Fixed, find_parts, map_parts, replace
from stratagp.core.runtime import precision
from stratagp.layers import GPLayer
from stratagp.likelihoods.continuous import Gaussian, Heteroscedastic, StudentT
from stratagp.models import Model
from stratagp.training.run import Run
from stratagp.training.runner import ROUND_STEPS, Runner
from stratagp.training.schedule import Schedule

AnyModel = TypeVar("AnyModel", bound=Model)

_FLOAT32_JITTER = 1e-5
# Below this ratio of noise to signal variance, float32's jitter is a large part of the noise.
_FLOAT32_NOISE_RATIO = 1e-3
_MOST_RECOVERIES = 8


def _with_jitter(model: AnyModel, factor: float = 1.0, least: float = 0.0) -> AnyModel:
    """Multiply every GP layer's jitter by `factor`, and keep the result between `least` and 0.01."""

    def change(layer: GPLayer) -> GPLayer:
        return replace(layer, jitter=Fixed(np.clip(factor * layer.jitter.value, least, 1e-2)))

    return map_parts(GPLayer, change, model)


@one_off
def _signal_variance(model: Model) -> Float[Array, ""]:
    return model.signal_variance()


def _is_nearly_noise_free(model: Model) -> bool:
    """Return whether the noise is so small, compared with the signal, that training needs float64."""
    if not isinstance(model.likelihood, Gaussian | Heteroscedastic | StudentT):
        return False
    with precision(np.float64):
        return bool(model.likelihood.variance.value.min() < _FLOAT32_NOISE_RATIO * float(_signal_variance(model)))


@dataclass(frozen=True)
class Rounds:
    """The settings that stay the same throughout a run, and the logic that advances it by one round of steps."""

    runner: Runner
    start: Model
    rate: float
    natural_step: float
    dtype: str
    schedule: Schedule  # The schedule as it is at the start.

    def first(self) -> Run:
        """Return the run before its first step, at the precision that the starting model needs."""
        precise = self.dtype == "float64" or (self.dtype == "auto" and _is_nearly_noise_free(self.start))
        dtype = "float64" if precise else "float32"
        state = self.runner.start(self.start if precise else _with_jitter(self.start, least=_FLOAT32_JITTER), dtype)
        return Run(state, state, self.schedule, dtype)

    def _natural_sizes(self, steps: np.ndarray) -> np.ndarray:
        """Return the size of the natural-gradient step at each of `steps`. It rises over the first 60.

        At full size from the start, q(u) would fit the noise in the first draws, and drive the hidden variances up. A
        one-layer model with Gaussian noise needs no such ramp, because its step is exact.
        """
        is_conjugate = isinstance(self.start.likelihood, Gaussian) and not self.start.noise_width
        return self.natural_step * (1 if is_conjugate else 1e-3) ** np.maximum(1 - steps / 60, 0)

    def _can_switch(self, run: Run) -> bool:
        return self.dtype == "auto" and run.dtype == "float32"

    def _restarted(self, run: Run, model: Model, step: int, event: str) -> Run:
        """Restart the run from `model` at `step` with a fresh optimiser, and record `event` in its history."""
        state, events = self.runner.start(model, run.dtype), (*run.events, event)
        return changed(run, state=state, good=state, good_step=step, objective=run.objective[:step], events=events)

    def _recovered(self, run: Run) -> Run:
        """Return to the last good state after a step that was not finite, with the next remedy.

        The remedies are more jitter, then float64, and then more jitter with a smaller learning rate.
        """
        model, done, run = self.runner.model(run.good), len(run.objective), changed(run, recoveries=run.recoveries + 1)
        if run.recoveries > _MOST_RECOVERIES:
            raise TrainingError(
                f"Training gave non-finite values near step {done}, even with more jitter and a smaller "
                'rate. Try a smaller learning_rate or dtype="float64", and check a kernel of your own.',
                model,
            )
        if run.recoveries == 1:
            model, remedy = _with_jitter(model, 10), "more jitter"
        elif self._can_switch(run):
            run, remedy = changed(run, dtype="float64"), "float64"
        else:
            model, remedy = _with_jitter(model, 10), "more jitter and a smaller rate"
            run = changed(run, caution=0.3 * run.caution)
        event = f"A step near {done} was not finite: went on from {run.good_step} with {remedy}."
        return self._restarted(run, model, run.good_step, event)

    def after(self, run: Run) -> Run:
        """Run one round of steps, and return the new state of the run."""
        done = len(run.objective)
        steps = done + np.arange(ROUND_STEPS)
        pace = run.caution * run.schedule.rates(steps)
        sizes = self._natural_sizes(steps) * np.maximum(pace, 0.1 * run.caution)
        # After the last step, one more is run only to check that the final state gives a finite objective.
        count = int(np.clip(run.schedule.end - done, 1, ROUND_STEPS))
        state, values = self.runner.run(run.state, done, count, self.rate * pace, sizes)
        if not np.isfinite(values).all():
            return self._recovered(run)
        run = changed(run, good=run.state, good_step=done)
        if run.is_finished:
            return run
        objective = (*run.objective, *values.tolist())
        run = changed(run, state=state, objective=objective, schedule=run.schedule.after(objective))
        if self._can_switch(run) and _is_nearly_noise_free(model := self.runner.model(state)):
            first_jitter = min(
                (float(layer.jitter.value.min()) for layer in find_parts(GPLayer, self.start)), default=0
            )
            event = f"The data is nearly noise-free: switched to float64 at step {done}."
            # The objective may have looked flat only because of float32's jitter, so the schedule starts afresh.
            run = changed(run, dtype="float64", schedule=self.schedule)
            return self._restarted(run, _with_jitter(model, 0, first_jitter), len(objective), event)
        return run
