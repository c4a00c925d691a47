"""When to slow down and when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

_ANNEALED_SHARE = 0.3
_WARM_UP_STEPS = 10
# A run that reaches its limit counts as converged if its last stretch gained less than this per row.
_FLAT_AT_LIMIT = 0.05


def is_flat(objective: Sequence[float], tolerance: float) -> bool:
    """Whether the last fifth of the steps beat the fifth before it by less than `tolerance` per row."""
    window = len(objective) // 5
    if window == 0:
        return False
    # Medians, because single draws of a deep GP have heavy tails.
    return bool(np.median(objective[-window:]) - np.median(objective[-2 * window : -window]) < tolerance)


def _chance_gain(objective: Sequence[float]) -> float:
    """The standard error of the gain that `is_flat` measures."""
    window = len(objective) // 5
    recent = np.array(objective[-window:])
    deviation = np.median(np.abs(recent - np.median(recent)))
    # From the median deviation to a std (1.48), of a median (1.25), of a difference (1.41).
    return float(2.6 * deviation / np.sqrt(window))


@dataclass(frozen=True)
class Schedule:
    """Full rate until the objective is flat or the steps run short, then a straight line down to zero."""

    end: int
    descent: int  # where the rate starts to fall
    fewest_steps: int  # a noisy objective can look flat by chance, so short histories are not judged
    anneal: bool
    early_stopping: bool
    tolerance: float
    minibatches: bool
    flat_checks: int = 0

    @classmethod
    def starting(
        cls, max_steps: int, anneal: bool, early_stopping: bool, tolerance: float, minibatches: bool
    ) -> "Schedule":
        descent = round(max_steps * (1 - _ANNEALED_SHARE)) if anneal else max_steps
        fewest_steps = min(max(max_steps // 5, 60), 1000)
        return cls(max_steps, descent, fewest_steps, anneal, early_stopping, tolerance, minibatches)

    def rates(self, steps: np.ndarray) -> Float[np.ndarray, " steps"]:
        if not self.anneal:
            return np.ones(len(steps))
        return np.clip(
            np.minimum((steps + 1) / _WARM_UP_STEPS, (self.end - steps) / (self.end - self.descent + 1)), 0, 1
        )

    def after(self, objective: Sequence[float]) -> "Schedule":
        done = len(objective)
        if not (self.early_stopping and self.fewest_steps <= done < self.descent):
            return self
        # Minibatches are so noisy that a gain stays hidden until many steps are averaged.
        measurable = not self.minibatches or _chance_gain(objective) < self.tolerance
        flat_checks = self.flat_checks + 1 if measurable and is_flat(objective, self.tolerance) else 0
        if flat_checks < 2:
            return replace(self, flat_checks=flat_checks)
        end = min(self.end, round(done / (1 - _ANNEALED_SHARE))) if self.anneal else done
        return replace(self, flat_checks=flat_checks, descent=done, end=end)

    def cut_to(self, end: int) -> "Schedule":
        """With its descent, if it would end later."""
        if end >= self.end:
            return self
        return replace(self, end=end, descent=min(self.descent, round(end * (1 - _ANNEALED_SHARE * self.anneal))))

    def converged(self, objective: Sequence[float]) -> bool:
        """Flat early, or close to it while the rate was still full."""
        # A short run gains little in any stretch, so it is held to a stricter limit.
        limit = _FLAT_AT_LIMIT * min(self.end / 700, 1)
        return self.flat_checks >= 2 or (self.end >= 60 and is_flat(objective[: self.descent], limit))
