"""Fitting the model of one outcome: leaving out outliers, choosing a scale, and sampling hyperparameters."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.decisions.belief import Belief
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.screening import FEWEST_JUDGING_RUNS, beyond_a_gap
from stratagp.decisions.space import Codes, Column, Space
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.target_scale import TargetScale
from stratagp.fitting.discover.target_scale import logged_scale
from stratagp.gp import Posterior, Sites
from stratagp.gp.averaging import HyperPosterior
from stratagp.gp.chances import probit_gp
from stratagp.gp.rules import Limits, propagate

Mask = Bool[np.ndarray, " runs"]
Runs = Int[np.ndarray, " some"]
_MOST_RUNS = 512
# With more runs than the first number, the most probable hyperparameters are used in place of samples.
_MOST_SAMPLED_RUNS, _SAMPLES_PER_CHAIN = 150, 16
# A bad result is an outlier if it lies beyond a gap of this many times the range of all better ones.
_OUTLYING_GAP = 3.0
# The gap must be this wide if the bad results are all the results of some level, since a level can really be poor.
_LEVEL_GAP = 30.0
# A very good result is doubted if it lies beyond a gap of this many times the others' range, and also this many stds
# from its prediction.
_DOUBTFUL_GAP, _DOUBTFUL_ERROR = 1.0, 4.0
# Outliers are also found by their leave-one-out errors. These are the evidence in nats that removing one must gain, the
# error in stds from which removal is tried, and the most that are removed.
_OUTLIER_COST, _OUTLIER_ERROR, _MOST_OUTLIERS = 6.0, 2.0, 10
# The shifts c that are tried for the transform log(y + c). Each number is the distance from -c to the nearest result,
# as a share of the distance from that result to the median.
_POLE_GAPS = (2.0, 0.3)
# A log transform must raise the evidence by the first number plus the second divided by the runs, in nats. Its shift is
# chosen from the results themselves, which inflates its evidence, especially with few runs.
_LOGARITHM_COST, _FEW_RUNS_COST = 2.0, 30.0
# The prior std of each input's log relevance. It is smaller if there are categories, because with few runs at each
# level an input can seem irrelevant by chance.
_COLUMN_STD, _STD_WITH_LEVELS = 0.9, 0.4
_CENSORING_ROUNDS, _CENSORING_SWEEPS, _CENSORING_DEPTH = 2, 8, 0.5


class _Fit(NamedTuple):
    """The most probable exact GP for some of the runs, and its evidence for their results in the user's units."""

    runs: Runs
    scale: TargetScale
    hyper: HyperPosterior
    parameters: Float[np.ndarray, " parameters"]
    gp: Posterior
    evidence: float

    def errors(self) -> Column:
        """Return each result's leave-one-out error, in standard deviations."""
        mean, variance = self.gp.leave_one_out()
        return (self.gp.sites.targets - mean) / np.sqrt(variance)


def _standard_scale(values: Column) -> TargetScale:
    return TargetScale.fit(values[:, None], np.ones(len(values)))


@dataclass
class Modeller:
    """A function that fits the `Belief` for one outcome. In its methods, y is NaN for a run with no result."""

    space: Space
    outcome: Outcome
    may_log: bool
    is_deep: bool
    seed: int

    def _fit(self, codes: Codes, y: Column, runs: Runs, scale: TargetScale, like: _Fit | None = None) -> _Fit:
        """Find the most probable hyperparameters for `runs` on the given scale, starting from those of `like`."""
        z, column_std = scale.to_model(y[runs, None]), _STD_WITH_LEVELS if self.space.categories else _COLUMN_STD
        x, sites = self.space.features(codes[runs]), Sites.of(z[:, 0])
        hyper = HyperPosterior(x, sites, self.space.columns, self.space.is_number_feature, column_std)
        parameters, height = hyper.peak(like.parameters if like else None)
        return _Fit(runs, scale, hyper, parameters, hyper.gp(parameters), height - np.log(scale.slope(z)).sum())

    def _on_best_scale(self, codes: Codes, y: Column, runs: Runs) -> _Fit:
        """Fit the results as they are and under stronger and stronger log transforms, and return the best fit."""
        best = plain = self._fit(codes, y, runs, _standard_scale(values := y[runs]))
        sign = np.sign(np.sum(plain.gp.sites.targets**3)) or 1
        low, middle = np.min(sign * values), np.median(sign * values)
        # If several results tie at the extreme, the evidence of log(y + c) would grow without limit as -c nears them.
        can_log = self.may_log and len(runs) > 2 * FEWEST_JUDGING_RUNS and np.sum(sign * values == low) == 1
        for share in _POLE_GAPS if can_log else ():
            scale = logged_scale(values, np.ones(len(runs)), sign, low, share * (middle - low))
            if (fit := self._fit(codes, y, runs, scale, plain)).evidence <= best.evidence:
                break
            best = fit
        return best if best.evidence > plain.evidence + _LOGARITHM_COST + _FEW_RUNS_COST / len(runs) else plain

    def _fewest_alike(self, codes: Codes, counts: Column) -> Column:
        """For each run and each category, sum `counts` over the runs at the same level. Return each run's least sum."""
        levels = [codes[:, index].astype(int) for index in self.space.categories]
        return np.min([np.full(len(codes), np.inf), *(np.bincount(own, counts)[own] for own in levels)], axis=0)

    def _beyond_the_rest(self, codes: Codes, values: Column, gap: float, level_gap: float, **share: float) -> Mask:
        """Mark the highest values if a gap of `gap` times the others' range separates them from the others.

        If they are all the runs of some level, the gap must be `level_gap` times that range.
        """
        is_beyond, is_far = (beyond_a_gap(values, width, **share) for width in (gap, level_gap))
        return is_far | (is_beyond & (self._fewest_alike(codes, 1.0 - is_beyond) > 0))

    def _extreme_results(self, codes: Codes, y: Column) -> Mask:
        """Mark the extremely bad results, such as a numeric code for a failure, which would dwarf all differences."""
        is_extreme, known = np.zeros(len(y), bool), ~np.isnan(y)
        for side in self.outcome.bad_sides:
            is_extreme[known] |= self._beyond_the_rest(codes[known], side * y[known], _OUTLYING_GAP, _LEVEL_GAP)
        return is_extreme

    def lone_great_results(self, codes: Codes, y: Column) -> Mask:
        """Mark a result if it alone is far better than all others, and far better than they predict for its run."""
        is_doubted, runs = np.zeros(len(y), bool), np.flatnonzero(~np.isnan(y) & ~self._extreme_results(codes, y))
        for side in {-1, 1} - {*self.outcome.bad_sides} if self.outcome.bad_sides else ():
            is_lone = self._beyond_the_rest(codes[runs], side * y[runs], _DOUBTFUL_GAP, _OUTLYING_GAP, most_share=0)
            if is_lone.any():
                fit, run = self._on_best_scale(codes, y, self._subsample(y, runs[~is_lone])), runs[is_lone]
                mean, variance = fit.gp.marginals(self.space.features(codes[run]))
                error = (fit.scale.to_model(y[run, None])[:, 0] - mean) / np.sqrt(variance + fit.gp.kernel.noise)
                is_doubted[run] = side * error > _DOUBTFUL_ERROR
        return is_doubted

    def _in_range(self, scale: TargetScale, y: Column) -> TargetScale:
        """Return the target scale with bounds added.

        They are the outcome's range if it has one, and otherwise a lower bound of zero if the results crowd towards
        zero.
        """
        crowd = np.sum(y == 0) > 1 or (y.max() > 10 * y.min() and y.mean() > np.median(y))
        ends = self.outcome.range or ((0.0, np.inf) if y.min() >= 0 and crowd else None)
        return replace(scale, bounds=ends and Bounds(*map(np.atleast_1d, (*ends, True, False))))

    def _without_outliers(self, codes: Codes, y: Column, fit: _Fit) -> _Fit:
        """Remove the results with the largest leave-one-out errors one at a time, and return the best of these fits.

        One outlier can hide another, so the fits are compared only after the whole sequence has been made.
        """
        path, cost = [fit], _OUTLIER_COST + np.log(np.ptp(y[fit.runs]) or 1)
        for _ in range(min(len(fit.runs) // 5, _MOST_OUTLIERS) if self.outcome.bad_sides else 0):
            badness = np.max(np.outer(self.outcome.bad_sides, fit.errors()), axis=0)
            badness *= self._fewest_alike(codes[fit.runs], np.ones(len(fit.runs))) >= FEWEST_JUDGING_RUNS
            if badness.max() < _OUTLIER_ERROR:
                break
            path.append(fit := self._fit(codes, y, np.delete(fit.runs, badness.argmax()), fit.scale, fit))
        return max(path, key=lambda fit: fit.evidence + cost * len(fit.runs))

    def _subsample(self, y: Column, runs: Runs) -> Runs:
        """Reduce more than 512 runs to that number, by keeping the best ones and an even spread of the others."""
        if len(runs) <= _MOST_RUNS:
            return runs
        half = _MOST_RUNS // 2 * self.outcome.is_optimised
        runs = runs[np.argsort(self.outcome.loss(y[runs]) if half else y[runs], kind="stable")]
        return np.r_[runs[:half], runs[np.linspace(half, len(runs) - 1, _MOST_RUNS - half).astype(int)]]

    def _uncensored(self, codes: Codes, y: Column, sides: Column, runs: Runs) -> Column:
        """Replace each result that is only a detection limit by a draw from the posterior of its true value."""
        scale, filled, generator = _standard_scale(y[runs]), y.copy(), np.random.default_rng(self.seed)
        limits = Limits(scale.to_model(y[runs, None])[:, 0], sides[runs])
        for _ in range(_CENSORING_ROUNDS):
            gp, hidden = propagate(
                self._fit(codes, filled, runs, scale).gp, limits, _CENSORING_DEPTH, _CENSORING_SWEEPS
            )
            drawn = hidden.draws(np.array(gp.kernel.noise), generator)[0]
            filled[runs] = np.where(sides[runs], scale.to_units(drawn[:, None])[:, 0], y[runs])
        return filled

    def _sampled_gps(self, fit: _Fit) -> tuple[Posterior, ...]:
        """Sample hyperparameters with two Markov chains, and return a GP for each sample.

        If the model is deep, the second chain's GPs have a hidden layer.
        """
        generator, chains, gps = np.random.default_rng([self.seed, len(fit.runs)]), [fit.hyper] * 2, list[Posterior]()
        if self.is_deep and self.space.numbers:
            chains[1] = replace(fit.hyper, has_hidden_layer=True)
        for hyper in chains:
            start = hyper.peak(fit.parameters)[0] if hyper.has_hidden_layer else fit.parameters
            is_sampled = len(fit.runs) <= _MOST_SAMPLED_RUNS
            gps += map(hyper.gp, hyper.samples(start, _SAMPLES_PER_CHAIN, generator) if is_sampled else [start])
        return tuple(gps)

    def __call__(self, codes: Codes, y: Column, sides: Column) -> Belief:
        """Fit the model of the results y. Where `sides` is -1 or 1, the true value lies below or above y."""
        is_known = ~np.isnan(y)
        if self.outcome.is_binary(y):
            gp = probit_gp(self.space.features(codes[is_known]), y[is_known] == 1, self.space.columns)
            return Belief((gp,), gp, TargetScale.shifted(np.zeros(1)), np.zeros(len(y), bool), np.arange(0), True)
        is_outlier = self._extreme_results(codes, y)
        runs = self._subsample(y, np.flatnonzero(is_known & ~is_outlier))
        y = self._uncensored(codes, y, sides, runs) if sides[runs].any() else y
        fit = self._without_outliers(codes, y, self._on_best_scale(codes, y, runs))
        if len(fit.runs) < len(runs):
            is_outlier[np.setdiff1d(runs, fit.runs)], fit = True, self._on_best_scale(codes, y, fit.runs)
        return Belief(self._sampled_gps(fit), fit.gp, self._in_range(fit.scale, y[fit.runs]), is_outlier, fit.runs)
