"""When to slow down and when to stop."""

import numpy as np
from jaxtyping import Float

_ANNEALED_SHARE = 0.3
_WARM_UP_STEPS = 10
# A run that reaches its limit counts as converged if its last stretch gained less than this per row.
_FLAT_AT_LIMIT = 0.05


def is_flat(objective: list[float], tolerance: float) -> bool:
    """Whether the last fifth of the steps beat the fifth before it by less than `tolerance` per row."""
    window = len(objective) // 5
    if window == 0:
        return False
    # Medians, because single draws of a deep GP have heavy tails.
    return bool(np.median(objective[-window:]) - np.median(objective[-2 * window : -window]) < tolerance)


def _chance_gain(objective: list[float]) -> float:
    """The standard error of the gain that `is_flat` measures."""
    window = len(objective) // 5
    recent = np.array(objective[-window:])
    deviation = np.median(np.abs(recent - np.median(recent)))
    # From the median deviation to a std (1.48), of a median (1.25), of a difference (1.41).
    return float(2.6 * deviation / np.sqrt(window))


class Schedule:
    """Full rate until the objective is flat or the steps run short, then a straight line down to zero."""

    def __init__(self, max_steps: int, anneal: bool, early_stopping: bool, tolerance: float, minibatches: bool) -> None:
        self.minibatches = minibatches
        self.end = max_steps
        self.descent = round(max_steps * (1 - _ANNEALED_SHARE)) if anneal else max_steps
        self.anneal, self.early_stopping, self.tolerance = anneal, early_stopping, tolerance
        # A noisy objective can look flat by chance, so short histories are not judged.
        self.fewest_steps = min(max(max_steps // 5, 60), 1000)
        self.flat_checks = 0

    def rates(self, steps: np.ndarray) -> Float[np.ndarray, " steps"]:
        if not self.anneal:
            return np.ones(len(steps))
        return np.clip(
            np.minimum((steps + 1) / _WARM_UP_STEPS, (self.end - steps) / (self.end - self.descent + 1)), 0, 1
        )

    def observe(self, objective: list[float]) -> None:
        done = len(objective)
        if self.early_stopping and self.fewest_steps <= done < self.descent:
            # Minibatches are so noisy that a gain stays hidden until many steps are averaged.
            measurable = not self.minibatches or _chance_gain(objective) < self.tolerance
            flat = measurable and is_flat(objective, self.tolerance)
            self.flat_checks = self.flat_checks + 1 if flat else 0
            if self.flat_checks >= 2:
                self.descent = done
                self.end = min(self.end, round(done / (1 - _ANNEALED_SHARE))) if self.anneal else done

    def converged(self, objective: list[float]) -> bool:
        """Flat early, or close to it while the rate was still full."""
        # A short run gains little in any stretch, so it is held to a stricter limit.
        limit = _FLAT_AT_LIMIT * min(self.end / 700, 1)
        return self.flat_checks >= 2 or (self.end >= 60 and is_flat(objective[: self.descent], limit))
