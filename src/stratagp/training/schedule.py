"""The learning-rate schedule, and the test for convergence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

_ANNEALED_SHARE = 0.3
_WARM_UP_STEPS = 10
# A run that reaches its step limit counts as converged if, by `is_flat`, it was gaining less than this per row.
_FLAT_AT_LIMIT = 0.05


def is_flat(objective: Sequence[float], tolerance: float) -> bool:
    """Return whether the last fifth of the steps improved on the fifth before it by less than `tolerance` per row."""
    window = len(objective) // 5
    if window == 0:
        return False
    # Compare medians, because a deep GP's objective has heavy tails from one draw to the next.
    return bool(np.median(objective[-window:]) - np.median(objective[-2 * window : -window]) < tolerance)


def _gain_standard_error(objective: Sequence[float]) -> float:
    """Estimate the standard error of the gain that `is_flat` measures."""
    window = len(objective) // 5
    recent = np.array(objective[-window:])
    deviation = np.median(np.abs(recent - np.median(recent)))
    # 2.6 is 1.48 (from median absolute deviation to std) × 1.25 (the error of a median) × 1.41 (a difference of two).
    return float(2.6 * deviation / np.sqrt(window))


@dataclass(frozen=True)
class Schedule:
    """The learning rate over a run.

    The rate stays at its full value until the objective is flat or 70% of the steps are done, and then falls linearly
    to zero at step `end`.
    """

    end: int
    descent: int  # The step at which the rate starts to fall.
    fewest_steps: int  # Convergence is not tested earlier, since a short, noisy history can look flat by chance.
    anneal: bool
    early_stopping: bool
    tolerance: float
    minibatches: bool
    flat_checks: int = 0

    @classmethod
    def starting(
        cls, max_steps: int, anneal: bool, early_stopping: bool, tolerance: float, minibatches: bool
    ) -> "Schedule":
        """Make the schedule for a run of at most `max_steps` steps."""
        descent = round(max_steps * (1 - _ANNEALED_SHARE)) if anneal else max_steps
        fewest_steps = min(max(max_steps // 5, 60), 1000)
        return cls(max_steps, descent, fewest_steps, anneal, early_stopping, tolerance, minibatches)

    def rates(self, steps: np.ndarray) -> Float[np.ndarray, " steps"]:
        """Return the factor on the learning rate at each of `steps`, between 0 and 1."""
        if not self.anneal:
            return np.ones(len(steps))
        return np.clip(
            np.minimum((steps + 1) / _WARM_UP_STEPS, (self.end - steps) / (self.end - self.descent + 1)), 0, 1
        )

    def after(self, objective: Sequence[float]) -> "Schedule":
        """Test the objective so far for convergence, and start lowering the rate if it is flat twice in a row."""
        done = len(objective)
        if not (self.early_stopping and self.fewest_steps <= done < self.descent):
            return self
        # With minibatches, a real gain is hidden by noise until enough steps are averaged.
        measurable = not self.minibatches or _gain_standard_error(objective) < self.tolerance
        flat_checks = self.flat_checks + 1 if measurable and is_flat(objective, self.tolerance) else 0
        if flat_checks < 2:
            return replace(self, flat_checks=flat_checks)
        end = min(self.end, round(done / (1 - _ANNEALED_SHARE))) if self.anneal else done
        return replace(self, flat_checks=flat_checks, descent=done, end=end)

    def cut_to(self, end: int) -> "Schedule":
        """Shorten the schedule to finish at step `end`, and start the fall in the rate early enough for that."""
        if end >= self.end:
            return self
        return replace(self, end=end, descent=min(self.descent, round(end * (1 - _ANNEALED_SHARE * self.anneal))))

    def converged(self, objective: Sequence[float]) -> bool:
        """Return whether the run stopped early, or was nearly flat just before the rate started to fall."""
        # A short run gains little in any fifth of its steps, so it is held to a stricter limit.
        limit = _FLAT_AT_LIMIT * min(self.end / 700, 1)
        return self.flat_checks >= 2 or (self.end >= 60 and is_flat(objective[: self.descent], limit))
