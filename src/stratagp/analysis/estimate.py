"""A numeric result together with its uncertainty interval."""

from typing import Self

import numpy as np
from jaxtyping import Float


class Estimate(float):
    """A number, with the `lower` and `upper` ends of an interval for it."""

    lower: float
    upper: float

    @classmethod
    def between(cls, value: float, lower: float, upper: float) -> Self:
        estimate = cls(value)
        estimate.lower, estimate.upper = float(min(lower, value)), float(max(upper, value))
        return estimate

    @classmethod
    def of(cls, draws: Float[np.ndarray, " draws"], level: float, value: float | None = None) -> Self:
        ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        return cls.between(draws.mean() if value is None else value, *ends)

    def __repr__(self) -> str:
        return f"{self:.4g} ({self.lower:.4g} to {self.upper:.4g})"
