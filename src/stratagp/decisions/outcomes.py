"""What is measured in a run, and what is wanted of it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.decisions.space import is_number
from stratagp.encoding.cells import LIMIT
from stratagp.encoding.values import measured_values

_SIGNS = {"minimize": 1, "maximize": -1}


class Censored(float):
    """A result of which only the side of this value is known."""

    side: float


def read_result(value: Any) -> float:
    """NaN if there is none."""
    if isinstance(value, str) and re.match(LIMIT, value.strip()):
        [number], [side] = measured_values(pl.Series([value]), "values")
        censored = Censored(number)
        censored.side = side
        return censored
    if value is not None and not (isinstance(value, Real) and not math.isinf(value)):
        raise InputError(f"A value must be a finite number, or None or NaN for a failed run, not {value!r}.")
    return value if isinstance(value, Censored) else float(math.nan if value is None else value)


@dataclass(frozen=True)
class Outcome:
    name: str
    goal: str | float | None  # None if it has only limits
    low: float = -math.inf
    high: float = math.inf

    @property
    def sign(self) -> int:
        """1 to minimise, -1 to maximise, and else 0."""
        return _SIGNS.get(self.goal, 0)  # type: ignore[arg-type]

    @property
    def is_optimised(self) -> bool:
        return self.goal not in (None, "learn")

    @property
    def is_limited(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    @property
    def bad_sides(self) -> tuple[int, ...]:
        """-1 if very low values are of no use, and 1 if very high ones are not."""
        if self.goal is None:
            return tuple(side for side, end in ((-1, self.low), (1, self.high)) if math.isfinite(end))
        return (self.sign,) if self.sign else (-1, 1) * self.is_optimised

    def loss(self, values: Any) -> Any:
        return self.sign * values if self.sign else np.abs(values - self.goal)

    def allows(self, values: Any) -> Any:
        """An unknown value is within limits only if there are none."""
        return ((self.low <= values) & (values <= self.high)) | (not self.is_limited)


def _checked_goal(name: str, goal: Any) -> str | float:
    if is_number(goal) or (isinstance(goal, str) and goal in (*_SIGNS, "learn")):
        return goal if isinstance(goal, str) else float(goal)
    raise InputError(f"{name} must be one of 'minimize', 'maximize', 'learn', or a value to reach, not {goal!r}.")


def _checked_limits(name: str, pair: Any) -> tuple[float, float]:
    if isinstance(pair, tuple | list) and len(pair) == 2:
        low, high = (-math.inf if pair[0] is None else pair[0]), (math.inf if pair[1] is None else pair[1])
        if isinstance(low, Real) and isinstance(high, Real) and low < high:
            return float(low), float(high)
    raise InputError(f"The limits of {name!r} must be (low, high), with None for an open side, not {pair!r}.")


def outcomes_of(goal: Any, limits: Mapping[str, Any] | None, inputs: Mapping[str, Any]) -> list[Outcome]:
    """The goals first. A goal that is no dict has the name ""."""
    if not isinstance(goal, Mapping):
        if limits:
            raise InputError('With limits, the goal needs its outcome\'s name, as in {"strength": "maximize"}.')
        return [Outcome("", _checked_goal("goal", goal))]
    goals = {name: _checked_goal(f"The goal for {name!r}", wanted) for name, wanted in goal.items()}
    if not goals or 0 < list(goals.values()).count("learn") < len(goals):
        raise InputError("There must be a goal, and 'learn' must be that of every outcome or of none.")
    ends = {name: _checked_limits(name, pair) for name, pair in (limits or {}).items()}
    if both := [quoted(name) for name in goals | ends if name in inputs]:
        raise InputError(f"{listed(both)} is an input, so it takes bounds and constraints, and no goal or limit.")
    return [Outcome(name, goals.get(name), *ends.get(name, ())) for name in goals | ends]
