"""The settings of an optimisation study that are saved with its model: the space, goals, limits and recipe."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from stratagp.encoding.validation import Stored


@dataclass(frozen=True)
class Study(Stored):
    """The rules of the search that a model was saved from, in the units that the model takes and gives.

    Attributes:
        bounds: `[low, high]` for each numeric input.
        levels: the choices of each category, and of each numeric input that may take only some values.
        steps: for some numeric inputs, the step between their settings.
        log_scaled: the numeric inputs that are searched on a log scale.
        fixed: the inputs that could not be chosen in the last round.
        tolerances: for some numeric inputs, the standard deviation of the real value around its setting.
        constraints: the rules on the inputs, as the user wrote them.
        goals: for each result with a goal, "minimize", "maximize", "learn" or a value to reach.
        limits: for each result with limits, `[low, high]`, with None for an open side. A pass counts as 1.
        pass_labels: for each result in words, the one that passes.
        recipe: the recommended value of each input, or None if the goal is to learn.
    """

    bounds: dict[str, list[float]]
    levels: dict[str, list[float] | list[str]]
    steps: dict[str, float]
    log_scaled: list[str]
    fixed: dict[str, float | str]
    tolerances: dict[str, float]
    constraints: list[str]
    goals: dict[str, float | str]
    limits: dict[str, list[float | None]]
    pass_labels: dict[str, str]
    recipe: dict[str, float | str] | None

    def specification(self, targets: Sequence[str]) -> Float[np.ndarray, "2 outputs"] | None:
        """Return the lowest and highest allowed value of each target, or None if the study has no limits."""
        ends = np.array([self.limits.get(name, [None, None]) for name in targets], float).T
        return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends) if self.limits else None
