"""What a run at a point is worth: the log of its expected hypervolume improvement, given that it meets the limits.

With one goal that is the expected improvement. The front is that of the model's values at the runs, not that of the
measurements, which noise flatters. Outcomes are taken as independent, which gives the expectation a closed form.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from stratagp.common.shapes import Rows
from stratagp.decisions.belief import Belief, Prediction
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.pareto import Losses, is_pareto_optimal, open_boxes
from stratagp.decisions.space import Column
from stratagp.gp import Posterior
from stratagp.gp.chances import left_out_chances, log_chance_against

Score = Callable[[Rows], Column]
# The reference point lies beyond the front's worst losses by these shares of the front's range, and of all runs'.
_FRONT_MARGIN, _RUNS_MARGIN = 0.2, 0.1
# A function draw is given this std, so that a search finds a slope where the draw gains nothing.
_DRAW_STD = 0.003
_N_FANTASIES = 4
# The power of the chance of success. At 1, a large gain beyond an edge would draw most runs over it.
CAUTION = 4.0
# Gains differ by many orders of magnitude, so beyond a bearable chance of failure the cost rises steeply, in nats.
_MOST_RISK, _RISK_FACTOR, _RISK_COST = 0.08, 1.5, 100.0
# A run that has been moved to where the search is allowed counts as worse by this many stds of what the move adds.
_MOVED_STDS = 2.0


def log_unit_improvement(z: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """log E max(z - ε, 0) for a standard normal ε. Far below zero it follows the series, so a slope remains."""
    near, far = np.maximum(z, -20), np.minimum(z, -20) ** -2.0
    series = np.log(far * (1 + far * (-3 + far * (15 - 105 * far)))) - 0.5 * z * z
    direct = np.log(np.exp(-0.5 * near**2) + np.sqrt(2 * np.pi) * near * special.ndtr(near))
    return np.where(z > -20, direct, series) - 0.5 * np.log(2 * np.pi)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Over the first axis."""
    top = np.maximum(logs.max(axis=0), -1e300)
    return top + np.log(np.exp(logs - top).sum(axis=0))


def _log_difference(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    return larger + np.log(-np.expm1(np.fmin(smaller - larger, -1e-300)))


def log_shortfall(predicted: Prediction, levels: Column, sign: int, aim: float) -> Float[np.ndarray, "levels points"]:
    """log E max(level - loss, 0), where the loss is sign × f, or |f - aim| if the sign is 0."""
    means, stds, shares = (part[:, None] for part in predicted)

    def below(thresholds: Column, centres: np.ndarray) -> np.ndarray:
        return np.log(stds) + log_unit_improvement((thresholds[:, None] - centres) / stds)

    if sign:
        return _log_sum(np.log(shares) + below(levels, sign * means))
    # A tent is a second difference of ramps.
    off, levels = np.abs(means - aim), np.maximum(levels, 1e-4)
    outer = np.logaddexp(below(levels, off), below(-levels, off))
    return _log_sum(np.log(shares) + _log_difference(outer, np.log(2) + below(0 * levels, off)))


def log_chance_within(predicted: Prediction, low: float, high: float) -> Column:
    lower, upper = ((end - predicted.means) / predicted.stds for end in (low, high))
    # The normal's lower tail has all the precision.
    lower, upper = np.minimum(lower, -upper), np.minimum(upper, -lower)
    return _log_sum(np.log(predicted.shares) + _log_difference(special.log_ndtr(upper), special.log_ndtr(lower)))


@dataclass(frozen=True, eq=False)
class Acquisition:
    """Losses are on the models' scales."""

    outcomes: Sequence[Outcome]
    beliefs: Sequence[Belief]
    runs: Rows  # those that have succeeded, and the pending ones, moved to where the search is allowed
    origins: Rows | None = None  # where they were made, if that differs
    failures: Posterior | None = None
    fixed_reference: Float[np.ndarray, " goals"] | None = None

    def supposing(self, pending: Rows, failed: Rows) -> "Acquisition":
        """Pending and failed runs are taken to hold what is expected there, but a failure no more than the best."""
        supposed = []
        for outcome, belief, at_runs in zip(self.outcomes, self.beliefs, self.at_runs, strict=True):
            at_failures = belief(failed).mean
            if sign := outcome.sign:
                at_failures = sign * np.maximum(sign * at_failures, np.min(sign * at_runs.mean))
            # One more pass or fail would settle little.
            is_settled = len(pending) + len(failed) and (outcome.goal is not None or not belief.is_binary)
            rows, y = np.vstack([pending, failed]), np.r_[belief(pending).mean, at_failures]
            supposed.append(belief.supposing(rows, y) if is_settled else belief)
        return replace(self, beliefs=supposed)

    @cached_property
    def _most_risk(self) -> float:
        """Where runs fail by chance, even the places of the successful ones are risky."""
        if self.failures is None:
            return 1.0
        usual = np.median(left_out_chances(self.failures)[self.failures.sites.targets <= 0])
        return max(_MOST_RISK, _RISK_FACTOR * float(usual))

    def _log_safety(self, x: Rows) -> Column:
        log_chance = log_chance_against(self.failures, x)
        return CAUTION * log_chance - _RISK_COST * np.maximum(-np.expm1(log_chance) - self._most_risk, 0)

    @cached_property
    def _goals(self) -> list[tuple[int, int, float]]:
        """Each optimised outcome's place, sign, and any value to reach."""
        return [
            (place, outcome.sign, 0.0 if outcome.sign else self.beliefs[place].to_model(outcome.goal)[0])  # type: ignore[arg-type]
            for place, outcome in enumerate(self.outcomes)
            if outcome.is_optimised
        ]

    @cached_property
    def _limits(self) -> dict[int, Column]:
        return {
            place: belief.limits(outcome.low, outcome.high)
            for place, (outcome, belief) in enumerate(zip(self.outcomes, self.beliefs, strict=True))
            if outcome.is_limited
        }

    @cached_property
    def at_runs(self) -> list[Prediction]:
        return [belief(self.runs) for belief in self.beliefs]

    @cached_property
    def losses(self) -> Losses:
        columns = []
        for place, sign, aim in self._goals:
            here = self.at_runs[place]
            added = 0 if self.origins is None else here.variance - self.beliefs[place](self.origins).variance
            columns.append(
                (sign * here.mean if sign else np.abs(here.mean - aim)) + _MOVED_STDS * np.sqrt(np.maximum(added, 0))
            )
        return np.reshape(columns, (len(columns), len(self.runs))).T

    def log_chance_of_limits(self, predicted: Sequence[Prediction], skipped: Sequence[int] = ()) -> Column:
        limits = [(predicted[place], low, high) for place, (low, high) in self._limits.items() if place not in skipped]
        with np.errstate(all="ignore"):
            return sum((log_chance_within(*limit) for limit in limits), np.zeros(predicted[0].means.shape[1]))

    @cached_property
    def is_on_front(self) -> Bool[np.ndarray, " runs"]:
        chosen = self.log_chance_of_limits(self.at_runs) >= np.log(0.5)
        chosen[chosen] = is_pareto_optimal(self.losses[chosen])
        return chosen

    @cached_property
    def _thresholds(self) -> dict[int, float]:
        """A goal's only limit, if it is on its bad side, is where its gains start to count."""
        ends = {
            place: (sign * self._limits[place])[::sign]
            for place, sign, _ in self._goals
            if sign and place in self._limits
        }
        return {place: worst for place, (best, worst) in ends.items() if best < -1e50}

    @cached_property
    def reference(self) -> Float[np.ndarray, " goals"]:
        if self.fixed_reference is not None:
            return self.fixed_reference
        front = self.losses[self.is_on_front] if self.is_on_front.any() else self.losses
        margins = _FRONT_MARGIN * np.ptp(front, axis=0) + _RUNS_MARGIN * np.ptp(self.losses, axis=0) + 1e-3
        pairs = zip(self._goals, front.max(axis=0) + margins, strict=True)
        return np.array([self._thresholds.get(place, inferred) for (place, *_), inferred in pairs])

    @cached_property
    def _edges(self) -> list[tuple[Column, np.ndarray]]:
        """For each goal, the distinct ends of the open boxes, and the places among them of each box's two."""
        corners = np.array(open_boxes(self.losses[self.is_on_front], self.reference))
        return [np.unique(ends, return_inverse=True) for ends in corners.transpose(2, 0, 1)]

    def _log_gain(self, predicted: Sequence[Prediction]) -> Column:
        by_box: np.ndarray | float = 0.0
        for (place, sign, aim), (levels, (lower, upper)) in zip(self._goals, self._edges, strict=True):
            # A mixture for each of many levels would cost much more, and gains little.
            belief = predicted[place] if len(self._goals) == 1 else predicted[place].as_one_normal()
            if (ends := self.outcomes[place].range) and sign and np.isfinite(ends[::sign][0]):
                # Nothing is gained beyond the end of a result's range.
                logs = log_shortfall(
                    belief, np.maximum(levels, np.min(sign * self.beliefs[place].limits(*ends))), sign, aim
                )
            else:
                logs = log_shortfall(belief, levels[1:], sign, aim)
                logs = np.vstack([np.full(logs.shape[1], -np.inf), logs])
            by_box = by_box + _log_difference(logs[upper], logs[lower])
        return _log_sum(np.asarray(by_box)) + self.log_chance_of_limits(predicted, [*self._thresholds])

    def log_improvement(self, x: Rows) -> Column:
        with np.errstate(all="ignore"):
            pairs = zip(self.outcomes, self.beliefs, strict=True)
            gain = self._log_gain([belief(x).once_measured(belief.noise * o.is_optimised) for o, belief in pairs])
            return gain + self._log_safety(x)

    def improvement_score(self, generator: np.random.Generator) -> Score:
        """With several goals it is averaged over fantasies of the runs' true values, each with its own front.

        The front of the means would draw run after run onto itself, and never test for a better one beside it.
        """
        if len(self._goals) < 2:
            return self.log_improvement
        drawn = [[belief.fantasy(generator) for belief in self.beliefs] for _ in range(_N_FANTASIES)]
        fantasies = [replace(self, beliefs=beliefs, fixed_reference=self.reference) for beliefs in drawn]

        def score(x: Rows) -> Column:
            with np.errstate(all="ignore"):
                gains = [own._log_gain([belief(x) for belief in own.beliefs]) for own in fantasies]
                log_mean_gain = _log_sum(np.array(gains)) - np.log(_N_FANTASIES)
                return log_mean_gain + self._log_safety(x)

        return score

    def log_information(self, x: Rows) -> Column:
        """Rises with what a run tells about the outcomes."""
        predicted = [belief(x) for belief in self.beliefs]
        uncertainty = np.log(sum(each.variance for each in predicted))
        return uncertainty + self.log_chance_of_limits(predicted) + self._log_safety(x)

    def thompson_score(self, generator: np.random.Generator) -> Score:
        """The improvement under one draw of each outcome's function, and of where runs fail."""
        draws, least_chance = [belief.function_draw(generator) for belief in self.beliefs], generator.uniform(0.3, 0.7)

        def score(x: Rows) -> Column:
            drawn = [Prediction(draw(x)[None], np.full((1, len(x)), _DRAW_STD), np.ones((1, 1))) for draw in draws]
            with np.errstate(all="ignore"):
                fails = self._log_safety(x) < np.log(least_chance)
                return np.where(fails, 1e9 * self._log_safety(x), 0) + self._log_gain(drawn)

        return score

    def leaders(self, n_runs: int) -> Int[np.ndarray, " some"]:
        """The best of the first runs, best first: the front and at least three, by the volume that each beats alone."""
        chances = np.minimum(self.log_chance_of_limits(self.at_runs), np.log(0.5))[:n_runs]
        worst = self.reference if len(self._goals) > 1 else self.losses.max(axis=0) + 1
        volumes = np.prod(np.maximum(worst - self.losses[:n_runs], 0), axis=1)
        return np.lexsort([-volumes, -chances])[: max(3, self.is_on_front.sum())]

    def relative_gain(self, log_improvement: float) -> float:
        """As a share of the ranges of the runs' losses."""
        return float(np.exp(log_improvement - np.log(np.ptp(self.losses, axis=0) + 1e-9).sum()))
