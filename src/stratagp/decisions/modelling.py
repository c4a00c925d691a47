"""From one outcome's results to a belief: setting outliers aside, choosing a scale, and fitting the models."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.core.batch import Batch
from stratagp.decisions.belief import Belief
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.space import Codes, Column, Space
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.target_scale import TargetScale
from stratagp.fitting.discover.censoring import Imputer
from stratagp.fitting.discover.target_scale import best_scale, logged_scale
from stratagp.gp import Posterior, Sites
from stratagp.gp.ascent import climb
from stratagp.gp.bound import Bound
from stratagp.gp.chances import probit_gp
from stratagp.gp.evidence import KernelPrior, Layout, most_probable
from stratagp.gp.hidden import N_INDUCING, Basis
from stratagp.gp.views import View
from stratagp.gp.warps import InputWarp

Mask = Bool[np.ndarray, " runs"]
_MOST_RUNS = 512
_FEWEST_JUDGING_RUNS, _MOST_OUTLYING_SHARE = 4, 0.35
# A result is an outlier if it lies beyond a gap of this many times the range of all better ones.
_OUTLYING_GAP = 3.0
# All the results of one level may well be worse than all others, though not by this much.
_LEVEL_GAP = 30.0
# What it costs, in nats, to call a result stray, and how far from its prediction it must lie to be tried.
_STRAY_COST, _STRAY_ERROR, _MOST_STRAYS = 6.0, 2.0, 10
# From a logarithm's pole to the nearest result, as shares of the distance from there to the median.
_GAPS, _LEAST_GAIN = (2.0, 0.3), 2.0
_LEAST_NOISE = 1e-10
_COLUMN_STD, _SHARED_STDS = 0.7, (0.7, 1.0, 5.0, 2.0)
# With a few runs for each level, a column can seem irrelevant by chance.
_STD_WITH_LEVELS = 0.4
_N_UNITS, _N_STEPS, _N_DRAWS = 4, 80, 4


def beyond_a_gap(losses: Column, gap: float = _OUTLYING_GAP) -> Mask:
    """The results, such as a code for a failure, that would squeeze all others into one point."""
    ordered = np.sort(losses)
    for count in range(max(_FEWEST_JUDGING_RUNS, int(np.ceil((1 - _MOST_OUTLYING_SHARE) * len(losses)))), len(losses)):
        is_varied = len(np.unique(ordered[:count])) >= _FEWEST_JUDGING_RUNS
        if is_varied and ordered[count] - ordered[count - 1] > gap * (ordered[count - 1] - ordered[0]):
            return losses >= ordered[count]
    return np.zeros(len(losses), bool)


class _Fit(NamedTuple):
    """An exact GP on some of the runs, with the log density of their results in the user's units."""

    runs: Int[np.ndarray, " some"]
    scale: TargetScale
    prior: KernelPrior
    logs: Float[np.ndarray, " parameters"]
    posterior: Posterior
    evidence: float

    def errors(self) -> Column:
        """Leave-one-out, in standard deviations."""
        mean, variance = self.posterior.leave_one_out()
        return (self.posterior.sites.targets - mean) / np.sqrt(variance)

    def deep_draws(self, seed: int) -> list[Posterior]:
        """The same GP with hidden units besides, under antithetic draws of them. Each passes through the runs."""
        inputs, x, sites = self.posterior.inputs, self.posterior.x, self.posterior.sites
        prior, seen = replace(self.prior, n_units=_N_UNITS), inputs(x)
        inducing = seen.stationary[np.random.default_rng(seed).permutation(len(x))[:N_INDUCING]]
        basis = Basis.of(seen, prior.layout.linear, 0, seed, inducing)
        bound = Bound(prior, seen, np.arange(len(x)), basis(seen), basis.groups)
        found = climb(bound, sites, _N_STEPS, seed, self.logs)
        halves = np.random.default_rng(seed).normal(size=(_N_DRAWS // 2, *found.mean.shape))
        layers = (basis.layer(inputs, bound.weights(found, base_samples)) for base_samples in (*halves, *-halves))
        return [Posterior(layer, prior.hyperparameters(found.logs), x, sites).prepare() for layer in layers]


@dataclass
class Modeller:
    """For one outcome."""

    space: Space
    outcome: Outcome
    may_log: bool
    is_deep: bool
    seed: int

    def _fit(self, codes: Codes, y: Column, runs: np.ndarray, scale: TargetScale, like: _Fit | None = None) -> _Fit:
        columns, z = self.space.columns, scale.to_model(y[runs, None])
        column_std = _STD_WITH_LEVELS if self.space.categories else _COLUMN_STD
        prior = KernelPrior(2.5, Layout(columns, columns), column_std, 0.0, _LEAST_NOISE, shared_stds=_SHARED_STDS)
        x, sites, inputs = self.space.features(codes[runs]), Sites.of(z[:, 0]), InputWarp.identity(len(columns))
        # The evidence often has one peak with noise and one without.
        starts = [like.logs] if like else [np.pad([0, 0, noise], (0, sum(prior.sizes) - 3)) for noise in (0.0, -6.0)]
        logs, evidence = max(
            (most_probable(prior, inputs(x), sites, start) for start in starts), key=lambda peak: peak[1]
        )
        posterior = Posterior(inputs, prior.hyperparameters(logs), x, sites).prepare()
        return _Fit(runs, scale, prior, logs, posterior, evidence - np.log(scale.slope(z)).sum())

    def _on_best_scale(self, codes: Codes, y: Column, runs: np.ndarray) -> _Fit:
        values, ones = y[runs], np.ones(len(runs))
        plain = self._fit(codes, y, runs, TargetScale.fit(values[:, None], ones))
        sign, fits = np.sign(np.sum(plain.posterior.sites.targets**3)) or 1, [plain]
        low, middle = np.min(sign * values), np.median(sign * values)
        # A pile of equal values would draw the pole onto itself.
        if self.may_log and len(runs) > 2 * _FEWEST_JUDGING_RUNS and np.sum(sign * values == low) == 1:
            scales = [logged_scale(values, ones, sign, low, share * (middle - low)) for share in _GAPS]
            fits += [self._fit(codes, y, runs, scale, plain) for scale in scales]
        return best_scale(plain, ([fit] for fit in fits[1:]), lambda fit: fit.evidence, _LEAST_GAIN)

    def _fewest_alike(self, codes: Codes, counts: Column) -> Column:
        """For each run, the least count that any of its levels has."""
        levels = [codes[:, place].astype(int) for place in self.space.categories]
        return np.min([np.full(len(codes), np.inf), *(np.bincount(own, counts)[own] for own in levels)], axis=0)

    def _in_range(self, scale: TargetScale, y: Column) -> TargetScale:
        """The one that was given, or else a floor of zero if the results pile on it or crowd towards it."""
        crowd = np.sum(y == 0) > 1 or (y.max() > 10 * y.min() and y.mean() > np.median(y))
        ends = self.outcome.range or ((0.0, np.inf) if y.min() >= 0 and crowd else None)
        return replace(scale, bounds=ends and Bounds(*map(np.atleast_1d, (*ends, True, False))))

    def _without_strays(self, codes: Codes, y: Column, fit: _Fit) -> _Fit:
        """The worst result for its place goes, in turn. Strays mask each other, so only the whole path is judged."""
        path, cost = [fit], _STRAY_COST + np.log(np.ptp(y[fit.runs]) or 1)
        for _ in range(min(len(fit.runs) // 5, _MOST_STRAYS) if self.outcome.bad_sides else 0):
            badness = np.max(np.outer(self.outcome.bad_sides, fit.errors()), axis=0)
            badness *= self._fewest_alike(codes[fit.runs], np.ones(len(fit.runs))) >= _FEWEST_JUDGING_RUNS
            if badness.max() < _STRAY_ERROR:
                break
            path.append(fit := self._fit(codes, y, np.delete(fit.runs, badness.argmax()), fit.scale, fit))
        return max(path, key=lambda fit: fit.evidence + cost * len(fit.runs))

    def _some(self, y: Column, runs: np.ndarray) -> np.ndarray:
        """Of very many runs, the best and an even spread of the others."""
        if len(runs) <= _MOST_RUNS:
            return runs
        half = _MOST_RUNS // 2 * self.outcome.is_optimised
        runs = runs[np.argsort(self.outcome.loss(y[runs]) if half else y[runs], kind="stable")]
        return np.r_[runs[:half], runs[np.linspace(half, len(runs) - 1, _MOST_RUNS - half).astype(int)]]

    def _uncensored(self, codes: Codes, y: Column, sides: Column, runs: np.ndarray) -> Column:
        x, scale = self.space.features(codes[runs]), TargetScale.fit(y[runs, None], np.ones(len(runs)))
        rows, censoring, y = Batch.of(x, scale.to_model(y[runs, None])), sides[runs, None], y.copy()
        imputer = Imputer.fit(View.of("smooth", x), rows, censoring, 0 * censoring, None, self.seed)
        y[runs] = scale.to_units(imputer.for_training)[:, 0]
        return y

    def __call__(self, codes: Codes, y: Column, sides: Column) -> Belief:
        """y is NaN for a run with no result, and `sides` is its censoring."""
        is_outlier, is_known = np.zeros(len(y), bool), ~np.isnan(y)
        if self.outcome.is_binary(y):
            gp = probit_gp(self.space.features(codes[is_known]), y[is_known] == 1, self.space.columns)
            return Belief((gp,), np.ones((1, 1)), TargetScale.shifted(np.zeros(1)), is_outlier, np.arange(0), True)
        for side in self.outcome.bad_sides:
            is_beyond, is_far = (beyond_a_gap(side * y[is_known], gap) for gap in (_OUTLYING_GAP, _LEVEL_GAP))
            is_outlier[is_known] |= is_far | (is_beyond & (self._fewest_alike(codes[is_known], 1.0 - is_beyond) > 0))
        runs = self._some(y, np.flatnonzero(is_known & ~is_outlier))
        y = self._uncensored(codes, y, sides, runs) if sides[runs].any() else y
        fit = self._without_strays(codes, y, self._on_best_scale(codes, y, runs))
        if len(fit.runs) < len(runs):
            is_outlier[np.setdiff1d(runs, fit.runs)], fit = True, self._on_best_scale(codes, y, fit.runs)
        # A hidden layer has nothing to warp where no input is a number.
        draws = fit.deep_draws(self.seed + len(y)) if self.is_deep and self.space.numbers else []
        shares = [0.5] + [0.5 / len(draws)] * len(draws) if draws else [1.0]
        return Belief(
            (fit.posterior, *draws), np.c_[shares], self._in_range(fit.scale, y[fit.runs]), is_outlier, fit.runs
        )
