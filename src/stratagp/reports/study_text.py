"""How a study's names, settings and predictions are put into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stratagp.common.messages import factor_and_suffix
from stratagp.decisions import Optimizer
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.space import Point
from stratagp.models import PredictiveDistribution

_MOST_DIGITS = 6


def name_of(outcome: Outcome) -> str:
    return outcome.name or "the result"


def percent(chance: float) -> str:
    """Format a probability as a percentage, but never as 0% or 100%."""
    return "over 99%" if chance >= 0.995 else "under 1%" if chance < 0.005 else f"{chance:.0%}"


@dataclass(frozen=True)
class Wording:
    """Formats a study's values for its report, with the user's units and names of runs."""

    optimizer: Optimizer
    level: float
    units: Mapping[str, str]
    run_names: Sequence[str]

    def shown(self, name: str, value: object) -> str:
        """Format a setting or a measurement in its column's unit."""
        if isinstance(value, bool) or not isinstance(value, int | float):
            return str(value)
        factor, unit = factor_and_suffix(self.units.get(name, ""))
        text = np.format_float_positional(factor * value, 5, fractional=False, trim="-")
        return "" if np.isnan(value) else (f"{factor * value:.0f}" if abs(factor * value) >= 1e5 else text) + unit

    def settings(self, point: Point) -> list[str]:
        """Format each input of a point."""
        return [self.shown(name, point[name]) for name in self.optimizer.input_names]

    def measured(self, run: int, outcome: Outcome) -> str:
        """Format one run's result for an outcome, with < or > before a detection limit."""
        value = self.optimizer.runs[run][1]
        value = value[outcome.name] if isinstance(value, dict) else value
        return " ><"[int(getattr(value, "side", 0))].strip() + self.shown(outcome.name, value)

    def limit(self, outcome: Outcome) -> str:
        """Describe an outcome's limits, such as "at least 3 and at most 5"."""
        ends = {"least": outcome.low, "most": outcome.high}
        words = [f"at {word} {self.shown(outcome.name, end)}" for word, end in ends.items() if np.isfinite(end)]
        return outcome.label or " and ".join(words)

    def aim(self, outcome: Outcome) -> str:
        """Describe an outcome's goal and limits, such as "maximize strength"."""
        name, goal = name_of(outcome), outcome.goal
        aims = [f"bring {name} to {self.shown(name, goal)}" if isinstance(goal, float) else f"{goal} {name}"]
        return ", and ".join(aims * (goal is not None) + [f"keep {name} {self.limit(outcome)}"] * outcome.is_limited)

    def _with_interval(self, name: str, mean: float, low: float, high: float) -> str:
        """Format a mean and its interval, with enough decimals to show two digits of the interval's half width."""
        factor, unit = factor_and_suffix(self.units.get(name, ""))
        half_width = max(factor * (high - low) / 2, factor * abs(mean) * 10.0 ** (2 - _MOST_DIGITS), 1e-12)
        decimals = max(1 - int(np.floor(np.log10(half_width))), 0)
        return "{} ({} to {})".format(*(f"{factor * x:z,.{decimals}f}{unit}" for x in (mean, low, high)))

    def predicted(self, distribution: PredictiveDistribution, outcome: Outcome) -> list[str]:
        """Format each point's prediction: the mean with its interval, or the chance of a pass."""
        means, _, lows, highs = distribution.summary(self.level)
        if self.optimizer.history.belief(self.optimizer.outcomes.index(outcome)).is_binary:
            return [f"{percent(chance)} chance of {outcome.label or 1}" for chance in means]
        return [self._with_interval(outcome.name, *row) for row in zip(means, lows, highs, strict=True)]
