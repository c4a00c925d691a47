"""The outcomes that a run measures, with their goals, limits and ranges."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.goals import goal_word
from stratagp.common.messages import listed, quoted
from stratagp.common.names import fold, name_words, resolve_name
from stratagp.decisions.space import is_number
from stratagp.encoding.cells import FAILED, LIMIT, MISSING, MISSING_AMONG_NUMBERS, TRUTHS
from stratagp.encoding.values import measured_values

_SIGNS = {"minimize": 1, "maximize": -1}
_PERCENTAGE = re.compile(r"\b(per ?cent(age)?|pct)\b")


class Censored(float):
    """A detection limit: the true result lies below this value if `side` is -1, and above it if `side` is 1."""

    side: float


class Failure(float):
    """A NaN that marks a result given as "failed", as opposed to one that was left empty."""


def _number(value: Any) -> float:
    """Convert a user's result to a float, which is `Censored` for a detection limit and NaN if there is no result."""
    if isinstance(value, str) and re.match(LIMIT, value.strip()):
        [number], [side] = measured_values(pl.Series([value]), "values")
        censored = Censored(number)
        censored.side = side
        return censored
    if isinstance(value, str) and fold(value) in TRUTHS:
        return Failure(math.nan) if fold(value) == FAILED else float(TRUTHS[fold(value)])
    if value is not None and not (isinstance(value, Real | np.bool_) and not math.isinf(value)):
        raise InputError(f'A value must be a finite number, or "failed", None or NaN for a failed run, not {value!r}.')
    return value if isinstance(value, Censored | Failure) else float(math.nan if value is None else value)


@dataclass(frozen=True)
class Outcome:
    """One measured quantity, with its goal and the limits `low` and `high` that a run must meet."""

    name: str
    goal: str | float | None  # None if the outcome has only limits.
    low: float = -math.inf
    high: float = math.inf
    label: str | None = None  # For a result in words, the word that passes. It counts as 1, and any other word as 0.
    range: tuple[float, float] | None = None  # The bounds outside which no result is possible.

    def _passes(self, text: str, label: str) -> float:
        """Return 1 if a result in words passes, 0 if it does not, and NaN if the text marks a missing result."""
        # What counts as missing depends on the passing word. "none" is missing if that word is "yes", but "-" is a real
        # result if it is "+".
        blanks = {*MISSING, *MISSING_AMONG_NUMBERS * (fold(label) in TRUTHS)} - {fold(label), label.replace("+", "-")}
        if fold(text) in blanks:
            return math.nan
        if fold(text) == FAILED and fold(label) not in ("passed", "pass", "ok", FAILED):
            return Failure(math.nan)
        if fold(label) not in TRUTHS:
            return float(fold(text) == fold(label))
        if fold(text) not in TRUTHS:
            raise InputError(
                f"A result of {quoted(self.name)} must be a word like yes, no, pass or fail, not {text!r}."
            )
        return float(TRUTHS[fold(text)] == TRUTHS[fold(label)])

    def number(self, value: Any) -> float:
        """Convert a user's result to the number that the models see, which is NaN if there is no result."""
        if self.label is not None and value is not None and value == value:
            return self._passes(str(value), self.label)
        number, (low, high) = _number(value), self.range or (-math.inf, math.inf)
        if number < low or number > high:
            raise InputError(
                f"The result {number:g} lies outside its range of {low:g} to {high:g}. Correct the result or the range."
            )
        return number

    def with_implied_range(self, values: np.ndarray) -> "Outcome":
        """Give the outcome the range 0 to 100 if it is named as a percentage, and all `values` lie in that range."""
        is_percentage = _PERCENTAGE.search(name_words(self.name.replace("%", " percent ")))
        is_inside = not np.any((values < 0) | (values > 100))
        return replace(self, range=(0.0, 100.0)) if is_percentage and is_inside and not self.range else self

    @property
    def sign(self) -> int:
        """The factor that turns a result into a loss: 1 to minimise, -1 to maximise, and 0 for any other goal."""
        return _SIGNS.get(self.goal, 0)  # type: ignore[arg-type]

    @property
    def is_optimised(self) -> bool:
        return self.goal not in (None, "learn")

    @property
    def is_limited(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    @property
    def bad_sides(self) -> tuple[int, ...]:
        """The directions in which extreme results are bad: -1 for low ones, and 1 for high ones."""
        if self.goal is None:
            return tuple(side for side, end in ((-1, self.low), (1, self.high)) if math.isfinite(end))
        return (self.sign,) if self.sign else (-1, 1) * self.is_optimised

    def is_binary(self, values: np.ndarray) -> bool:
        """Return whether the results are pass or fail, which is to say that all are 0 or 1."""
        seen = set(values[~np.isnan(values)])
        is_told = len(seen) == 2 or (len(seen) == 1 and self.goal is None)
        return is_told and seen <= {0, 1} and not isinstance(self.goal, float)

    def can_be_modelled(self, values: np.ndarray) -> bool:
        """Return whether the results are pass or fail, or have at least two different values."""
        return self.is_binary(values) or len(set(values[~np.isnan(values)])) > 1

    def loss(self, values: Any) -> Any:
        """Convert results to losses, for which lower is better."""
        return self.sign * values if self.sign else np.abs(values - self.goal)

    def allows(self, values: Any) -> Any:
        """Return whether each result meets the limits. A missing result does so only if there are no limits."""
        return ((self.low <= values) & (values <= self.high)) | (not self.is_limited)


def _checked_goal(name: str, goal: Any) -> str | float:
    """Return a goal as a number or as its standard word, or raise `InputError`."""
    if is_number(goal):
        return float(goal)
    if isinstance(goal, str) and (word := goal_word(goal)):
        return word
    raise InputError(f"{name} must be one of 'minimize', 'maximize', 'learn', or a value to reach, not {goal!r}.")


def _checked_ends(what: str, pair: Any) -> tuple[float, float]:
    """Return a user's (low, high) as floats, with infinity for None, or raise `InputError`."""
    if isinstance(pair, tuple | list) and len(pair) == 2:
        low, high = (-math.inf if pair[0] is None else pair[0]), (math.inf if pair[1] is None else pair[1])
        if isinstance(low, Real) and isinstance(high, Real) and (low < high or (low == high and low in (0, 1))):
            return float(low), float(high)
    raise InputError(f"The {what} must be (low, high), with None for an open side, not {pair!r}.")


def _limited(name: str, goal: Any, limit: Any) -> Outcome:
    """Make an outcome from its goal and its limit, which is None, a (low, high), or the word that passes."""
    if isinstance(limit, str | bool):
        return Outcome(name, goal, 1.0, math.inf, str(limit))
    return Outcome(name, goal, *(() if limit is None else _checked_ends(f"limits of {name!r}", limit)))


def _named(goal: Mapping[str, Any], limits: Mapping[str, Any], inputs: Mapping[str, Any]) -> list[Outcome]:
    """Make the outcomes from dicts of goals and limits, with the goals first."""
    goals = {name: _checked_goal(f"The goal for {name!r}", wanted) for name, wanted in goal.items()}
    if not goals or 0 < list(goals.values()).count("learn") < len(goals):
        raise InputError("There must be a goal, and 'learn' cannot be combined with any other goal.")
    if both := [quoted(name) for name in {**goals, **limits} if name in inputs]:
        raise InputError(f"{listed(both)} is an input, so it takes bounds and constraints, and no goal or limit.")
    return [_limited(name, goals.get(name), limits.get(name)) for name in {**goals, **limits}]


def outcomes_of(goal: Any, limits: Mapping[str, Any] | None, ranges: Any, inputs: Mapping[str, Any]) -> list[Outcome]:
    """Make the outcomes from the arguments of `Optimizer`, with those that have a goal first.

    If `goal` is not a dict, there is one outcome, whose name is "", and `ranges` may be a bare (low, high).
    """
    if isinstance(goal, Mapping):
        outcomes = _named(goal, limits or {}, inputs)
    elif limits:
        raise InputError('With limits, the goal needs its outcome\'s name, as in {"strength": "maximize"}.')
    else:
        outcomes = [Outcome("", _checked_goal("goal", goal))]
        ranges = next(iter(ranges.values())) if isinstance(ranges, Mapping) and len(ranges) == 1 else ranges
    names = [outcome.name for outcome in outcomes]
    if not isinstance(ranges, Mapping):
        ranges = {} if ranges is None else dict.fromkeys(names, ranges)
    ends = {resolve_name(name, names): _checked_ends(f"range of {name!r}", pair) for name, pair in ranges.items()}
    return [replace(outcome, range=ends.get(outcome.name)) for outcome in outcomes]
