"""The acquisition function: the log of a run's expected hypervolume improvement, times its chance of meeting limits.

With one goal this is the usual expected improvement. The Pareto front is taken from the model's estimates at the runs,
because the best measurements are partly luck. Outcomes are treated as independent, which gives a closed form. Every
goal is expressed as a loss, for which lower is better.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from stratagp.decisions.belief import Around, Belief, Normals, Prediction
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.pareto import Losses, is_pareto_optimal, open_boxes
from stratagp.decisions.search import Score
from stratagp.decisions.space import Codes, Column
from stratagp.gp import Posterior
from stratagp.gp.chances import left_out_chances, log_chance_against

# The hypervolume's reference point lies beyond the Pareto front's worst losses. The margin is set by the first number
# times the front's range, and the second times the range of all runs.
_FRONT_MARGIN, _RUNS_MARGIN = 0.2, 0.1
# Thompson sampling gives a function draw this small std, so that the score has a gradient even where there is no gain.
_DRAW_STD = 0.003
_N_FANTASIES = 4
# The gain is multiplied by the chance of success to this power. With a power of 1, a large expected gain in a region of
# failures would attract most runs.
CAUTION = 4.0
# Expected gains differ by many orders of magnitude, so a high chance of failure needs a steep penalty. A chance is
# acceptable up to the first number, or up to the second number times the usual chance at the successful runs if that is
# more. The third number scales the penalty beyond that, in nats.
_MOST_RISK, _RISK_FACTOR, _RISK_COST = 0.08, 1.5, 100.0
# If a run had to be moved into the allowed region, its loss is raised by this many stds of the added uncertainty.
_MOVED_STDS = 2.0


def log_unit_improvement(z: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Compute log E max(z - ε, 0) for a standard normal ε.

    Far below zero the direct formula underflows, so an asymptotic series is used, which keeps the gradient useful.
    """
    near, far = np.maximum(z, -20), np.minimum(z, -20) ** -2.0
    series = np.log(far * (1 + far * (-3 + far * (15 - 105 * far)))) - 0.5 * z * z
    direct = np.log(np.exp(-0.5 * near**2) + np.sqrt(2 * np.pi) * near * special.ndtr(near))
    return np.where(z > -20, direct, series) - 0.5 * np.log(2 * np.pi)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Compute log Σ exp(logs) over the first axis."""
    top = np.maximum(logs.max(axis=0), -1e300)
    return top + np.log(np.exp(logs - top).sum(axis=0))


def _log_difference(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """Compute log(exp(larger) - exp(smaller))."""
    return larger + np.log(-np.expm1(np.fmin(smaller - larger, -1e-300)))


def log_shortfall(predicted: Normals, levels: Column, sign: int, aim: float) -> Float[np.ndarray, "levels points"]:
    """Compute log E max(level - loss, 0) for each level. The loss is sign × f, or |f - aim| if the sign is 0."""
    (means, stds), log_share = (part[:, None] for part in predicted), -np.log(len(predicted.means))

    def below(thresholds: Column, centres: np.ndarray) -> np.ndarray:
        return np.log(stds) + log_unit_improvement((thresholds[:, None] - centres) / stds)

    if sign:
        return log_share + _log_sum(below(levels, sign * means))
    # As a function of f, max(level - |f - aim|, 0) is a triangle, which is a second difference of three ramps.
    off, levels = np.abs(means - aim), np.maximum(levels, 1e-4)
    outer = np.logaddexp(below(levels, off), below(-levels, off))
    return log_share + _log_sum(_log_difference(outer, np.log(2) + below(0 * levels, off)))


def log_chance_within(predicted: Normals, low: float, high: float) -> Column:
    """Compute the log probability that each point's value lies between `low` and `high`."""
    lower, upper = ((end - predicted.means) / predicted.stds for end in (low, high))
    # Reflect the interval into the normal's lower tail, where the cdf is computed most precisely.
    lower, upper = np.minimum(lower, -upper), np.minimum(upper, -lower)
    return _log_sum(_log_difference(special.log_ndtr(upper), special.log_ndtr(lower))) - np.log(len(lower))


@dataclass(frozen=True, eq=False)
class Acquisition:
    """Scores for candidate points, computed from the models of all outcomes.

    Points are given as codes, and losses are on the models' standardised scales.
    """

    outcomes: Sequence[Outcome]
    beliefs: Sequence[Belief]
    around: Callable[[Codes], Around]  # Gives the features of points, and of their shifts within the tolerances.
    runs: Codes  # The successful and the pending runs, moved into the allowed region.
    origins: Codes | None = None  # Where those runs really were, or None if none was moved.
    failures: Posterior | None = None
    fixed_reference: Float[np.ndarray, " goals"] | None = None

    def thinned(self) -> "Acquisition":
        """Return a quicker copy in which each outcome's mixture has only a few of its GPs."""
        return replace(self, beliefs=[belief.thinned() for belief in self.beliefs])

    def predict(self, codes: Codes) -> list[Prediction]:
        """Predict every outcome at the points."""
        around, aims = self.around(codes), {index: aim for index, sign, aim in self._goals if not sign}
        return [belief.predict(around, aims.get(index)) for index, belief in enumerate(self.beliefs)]

    def supposing(self, pending: Codes, failed: Codes) -> "Acquisition":
        """Condition the models on made-up results at the pending and failed runs, so that they are not chosen again.

        Each gets the model's own mean (the "kriging believer"), but a failed run gets no better value than the best
        run.
        """
        if not len(pending) + len(failed):
            return self
        supposed, x, x_of_runs = [], self.around(np.vstack([pending, failed]))[0], self.around(self.runs)[0]
        for outcome, belief in zip(self.outcomes, self.beliefs, strict=True):
            y = belief(x).mean
            if (sign := outcome.sign) and len(failed):
                y[len(pending) :] = sign * np.maximum(sign * y[len(pending) :], np.min(sign * belief(x_of_runs).mean))
            # A pass-or-fail limit is left alone, because one more such result would tell little.
            supposed.append(belief if belief.is_binary and outcome.goal is None else belief.supposing(x, y))
        return replace(self, beliefs=supposed)

    @cached_property
    def _most_risk(self) -> float:
        """The acceptable chance of failure. It is higher if runs often fail even near the successful ones."""
        if self.failures is None or np.all(self.failures.sites.targets > 0):
            return 1.0
        usual = np.median(left_out_chances(self.failures)[self.failures.sites.targets <= 0])
        return max(_MOST_RISK, _RISK_FACTOR * float(usual))

    def _log_success(self, codes: Codes) -> Column:
        """Return the log probability that a run at each point does not fail, averaged over the tolerances."""
        if self.failures is None:
            return np.zeros(len(codes))
        around = self.around(codes)
        logs = log_chance_against(self.failures, np.vstack([*around])).reshape(around.shape[:2])
        return _log_sum(logs) - np.log(len(logs))

    def excess_risk(self, codes: Codes) -> Column:
        """Return by how much each point's chance of failure exceeds the acceptable one, or zero."""
        return np.maximum(-np.expm1(self._log_success(codes)) - self._most_risk, 0)

    def _log_safety(self, codes: Codes) -> Column:
        """Return the penalty for the risk of failure, which is added to a log score and is at most zero."""
        log_chance = self._log_success(codes)
        return CAUTION * log_chance - _RISK_COST * np.maximum(-np.expm1(log_chance) - self._most_risk, 0)

    @cached_property
    def _goals(self) -> list[tuple[int, int, float]]:
        """For each optimised outcome, its index, its sign, and any value to reach on the model's scale."""
        return [
            (index, outcome.sign, 0.0 if outcome.sign else self.beliefs[index].to_model(outcome.goal)[0])  # type: ignore[arg-type]
            for index, outcome in enumerate(self.outcomes)
            if outcome.is_optimised
        ]

    @cached_property
    def _limits(self) -> dict[int, Column]:
        """The (low, high) of each limited outcome on the model's scale, by the outcome's index."""
        return {
            index: belief.limits(outcome.low, outcome.high)
            for index, (outcome, belief) in enumerate(zip(self.outcomes, self.beliefs, strict=True))
            if outcome.is_limited
        }

    @cached_property
    def at_runs(self) -> list[Prediction]:
        """The prediction of each outcome at `runs`."""
        return self.predict(self.runs)

    @cached_property
    def losses(self) -> Losses:
        """Each run's expected loss in each goal."""
        columns, at_origins = [], None if self.origins is None else self.predict(self.origins)
        for index, sign, aim in self._goals:
            here = self.at_runs[index].expected
            added = 0 if at_origins is None else here.variance - at_origins[index].expected.variance
            columns.append(
                (sign * here.mean if sign else np.abs(here.mean - aim)) + _MOVED_STDS * np.sqrt(np.maximum(added, 0))
            )
        return np.reshape(columns, (len(columns), len(self.runs))).T

    def _least_loss(self, index: int, sign: int) -> float:
        """Return the lowest loss that the outcome's range allows, or -inf if it has no bound on the good side."""
        ends = self.outcomes[index].range
        is_bounded = ends and sign and np.isfinite(ends[::sign][0]) and not self.beliefs[index].is_binary
        return np.min(sign * self.beliefs[index].limits(*ends)) if ends and is_bounded else -np.inf

    def cautious_losses(self, predicted: Sequence[Prediction], n_stds: float) -> Losses:
        """Return each point's expected loss in each goal, plus `n_stds` standard deviations."""
        columns = []
        for index, sign, aim in self._goals:
            mean, variance = predicted[index].expected.mean, predicted[index].expected.variance
            loss = np.maximum(sign * mean, self._least_loss(index, sign)) if sign else np.abs(mean - aim)
            columns.append(loss + n_stds * np.sqrt(variance))
        return np.transpose(columns)

    def _log_chance_within_limits(self, normals: Sequence[Normals], skipped: Sequence[int] = ()) -> Column:
        limits = [(normals[index], low, high) for index, (low, high) in self._limits.items() if index not in skipped]
        with np.errstate(all="ignore"):
            return sum((log_chance_within(*limit) for limit in limits), np.zeros(normals[0].means.shape[1]))

    def log_chance_of_limits(self, predicted: Sequence[Prediction], skipped: Sequence[int] = ()) -> Column:
        """Return the log probability that the noise-free outcomes, except those `skipped`, meet their limits."""
        return self._log_chance_within_limits([each.scattered for each in predicted], skipped)

    def log_chance_of_passing(self, predicted: Sequence[Prediction]) -> Column:
        """Return the log probability that one run's noisy measurements meet all limits."""
        return self._log_chance_within_limits([each.measured for each in predicted])

    @cached_property
    def is_on_front(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run is Pareto optimal among the runs that are more likely than not to meet the limits."""
        chosen = self.log_chance_of_limits(self.at_runs) >= np.log(0.5)
        chosen[chosen] = is_pareto_optimal(self.losses[chosen])
        return chosen

    @cached_property
    def _thresholds(self) -> dict[int, float]:
        """The largest allowed loss of each goal that has a limit on its bad side only.

        That limit serves as the goal's reference value, so gains are counted from there.
        """
        ends = {
            index: (sign * self._limits[index])[::sign]
            for index, sign, _ in self._goals
            if sign and index in self._limits
        }
        return {index: worst for index, (best, worst) in ends.items() if best < -1e50}

    @cached_property
    def reference(self) -> Float[np.ndarray, " goals"]:
        """The reference point of the hypervolume: for each goal, the loss from which gains are counted."""
        if self.fixed_reference is not None:
            return self.fixed_reference
        front = self.losses[self.is_on_front] if self.is_on_front.any() else self.losses
        margins = _FRONT_MARGIN * np.ptp(front, axis=0) + _RUNS_MARGIN * np.ptp(self.losses, axis=0) + 1e-3
        pairs = zip(self._goals, front.max(axis=0) + margins, strict=True)
        return np.array([self._thresholds.get(index, inferred) for (index, *_), inferred in pairs])

    @cached_property
    def _edges(self) -> list[tuple[Column, np.ndarray]]:
        """The boxes that the front does not dominate, in a form that lets them share work.

        For each goal it holds the distinct edges of the boxes, and the indices of each box's lower and upper edge.
        """
        corners = np.array(open_boxes(self.losses[self.is_on_front], self.reference))
        return [np.unique(ends, return_inverse=True) for ends in corners.transpose(2, 0, 1)]

    def _log_gain(self, predicted: Sequence[Prediction]) -> Column:
        """Return the log of the expected hypervolume improvement times the chance of meeting the limits."""
        by_box: np.ndarray | float = 0.0
        for (index, sign, aim), (levels, (lower, upper)) in zip(self._goals, self._edges, strict=True):
            # With several goals there are many edges, so each mixture is replaced by one normal. That is much quicker,
            # and loses little.
            belief = predicted[index].expected if len(self._goals) == 1 else predicted[index].expected.as_one()
            if np.isfinite(least := self._least_loss(index, sign)):
                logs = log_shortfall(belief, np.maximum(levels, least), sign, aim)
            else:
                logs = log_shortfall(belief, levels[1:], sign, aim)
                logs = np.vstack([np.full(logs.shape[1], -np.inf), logs])
            by_box = by_box + _log_difference(logs[upper], logs[lower])
        return _log_sum(np.asarray(by_box)) + self.log_chance_of_limits(predicted, [*self._thresholds])

    def log_improvement(self, codes: Codes) -> Column:
        """Score points by the log of the improvement expected from one noisy run, with the penalty for failures."""
        with np.errstate(all="ignore"):
            return self._log_gain([each.once_measured() for each in self.predict(codes)]) + self._log_safety(codes)

    def improvement_score(self, generator: np.random.Generator) -> Score:
        """Return the function that scores points by their expected improvement.

        With several goals, the score is averaged over a few draws ("fantasies") of the runs' true values, each with its
        own front. With the front of the means alone, runs would pile up on that front and never test for a better one.
        """
        if len(self._goals) < 2:
            return self.log_improvement
        drawn = [[belief.fantasy(generator) for belief in self.beliefs] for _ in range(_N_FANTASIES)]
        fantasies = [replace(self, beliefs=beliefs, fixed_reference=self.reference) for beliefs in drawn]

        def score(codes: Codes) -> Column:
            with np.errstate(all="ignore"):
                gains = [own._log_gain(own.predict(codes)) for own in fantasies]
                return _log_sum(np.array(gains)) - np.log(_N_FANTASIES) + self._log_safety(codes)

        return score

    def log_information(self, codes: Codes) -> Column:
        """Score points for exploration, by their log predictive variance, with penalties for limits and failures."""
        predicted = self.predict(codes)
        uncertainty = np.log(sum(each.expected.variance for each in predicted))
        return uncertainty + self.log_chance_of_limits(predicted) + self._log_safety(codes)

    def thompson_score(self, generator: np.random.Generator) -> Score:
        """Return the function that scores points by their improvement under one posterior draw of each outcome.

        Points whose chance of success is below a randomly drawn threshold are ruled out.
        """
        draws, least_chance = [belief.function_draw(generator) for belief in self.beliefs], generator.uniform(0.3, 0.7)

        def score(codes: Codes) -> Column:
            around, drawn = self.around(codes), []
            for draw in draws:
                values = np.array([draw(x) for x in (around[1:] if len(around) > 1 else around)])
                scattered = Normals(values, np.full(values.shape, _DRAW_STD))
                average = Normals(scattered.mean[None], scattered.stds[:1])
                drawn.append(Prediction(average, average.stds, scattered, np.zeros((1, 1))))
            with np.errstate(all="ignore"):
                safety = self._log_safety(codes)
                return np.where(safety < np.log(least_chance), 1e9 * safety, 0) + self._log_gain(drawn)

        return score

    def ranking(self, n_runs: int) -> Int[np.ndarray, " n_runs"]:
        """Order the first `n_runs` runs from best to worst, and return their indices.

        Runs that probably meet the limits come first, ordered by the hypervolume that each dominates.
        """
        chances = np.minimum(self.log_chance_of_limits(self.at_runs), np.log(0.5))[:n_runs]
        worst = self.reference if len(self._goals) > 1 else self.losses.max(axis=0) + 1
        volumes = np.prod(np.maximum(worst - self.losses[:n_runs], 0), axis=1)
        return np.lexsort([-volumes, -chances])

    def relative_gain(self, log_improvement: float) -> float:
        """Convert a log improvement to a share of the range of the runs' losses, or of the product of the ranges."""
        return float(np.exp(log_improvement - np.log(np.ptp(self.losses, axis=0) + 1e-9).sum()))
