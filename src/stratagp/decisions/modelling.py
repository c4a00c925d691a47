"""From one outcome's results to a belief: setting wild ones aside, choosing a scale, and fitting the models."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.batch import Batch
from stratagp.core.linalg import inverse_factor
from stratagp.decisions.belief import Belief
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.space import Codes, Column, Space
from stratagp.decisions.surrogate import Surrogate, hidden_draws, trained_surrogate
from stratagp.encoding.target_scale import TargetScale
from stratagp.fitting.design.censoring import Imputer
from stratagp.fitting.members.evidence import KernelPrior, most_probable
from stratagp.fitting.members.fitting import column_numbers
from stratagp.fitting.skew import logged_scale
from stratagp.models.kriging import Hyperparameters, Observations, Posterior
from stratagp.models.views import Features, View

Mask = Bool[np.ndarray, " runs"]
_MOST_RUNS = 512
_FEWEST_JUDGING_RUNS, _MOST_WILD_SHARE = 4, 0.35
# A result is wild if it lies beyond a gap of this many times the range of all better ones.
_WILD_GAP = 3.0
# What it costs, in nats, to call a result stray, and how far from its prediction it must lie to be tried.
_STRAY_COST, _STRAY_ERROR, _MOST_STRAYS = 6.0, 2.0, 10
# From a logarithm's pole to the nearest result, as shares of the distance from there to the median.
_GAPS, _LEAST_GAIN = (2.0, 0.3), 2.0
_LEAST_NOISE = 1e-10
_COLUMN_STD, _SHARED_STDS = 0.7, (0.7, 1.0, 5.0, 2.0)


def _plain_view(x: Rows) -> Features:
    return Features(x, x)


def beyond_a_gap(losses: Column) -> Mask:
    """The results, such as a code for a failure, that would squeeze all others into one point."""
    ordered = np.sort(losses)
    for count in range(max(_FEWEST_JUDGING_RUNS, int(np.ceil((1 - _MOST_WILD_SHARE) * len(losses)))), len(losses)):
        is_varied = len(np.unique(ordered[:count])) >= _FEWEST_JUDGING_RUNS
        if is_varied and ordered[count] - ordered[count - 1] > _WILD_GAP * (ordered[count - 1] - ordered[0]):
            return losses >= ordered[count]
    return np.zeros(len(losses), bool)


class _Fit(NamedTuple):
    """An exact GP on some of the runs, with the log density of their results in the user's units."""

    runs: Int[np.ndarray, " some"]
    scale: TargetScale
    rows: Observations
    logs: Float[np.ndarray, " parameters"]
    kernel: Hyperparameters
    evidence: float

    def errors(self) -> Column:
        """Leave-one-out, in standard deviations."""
        whitener = inverse_factor(self.kernel.with_noise(self.rows))
        return whitener.T @ (whitener @ self.rows.y[:, 0]) / np.linalg.norm(whitener, axis=0)


@dataclass
class Modeller:
    """For one outcome. Each deep model starts from the last."""

    space: Space
    outcome: Outcome
    may_log: bool
    is_deep: bool
    seed: int
    _surrogate: Surrogate | None = None

    def _fit(self, codes: Codes, y: Column, runs: np.ndarray, scale: TargetScale, like: _Fit | None = None) -> _Fit:
        columns, z = column_numbers(self.space.by_column(codes[:1])), scale.to_model(y[runs, None])
        prior = KernelPrior(2.5, columns, columns, _COLUMN_STD, 0.0, _LEAST_NOISE, shared_stds=_SHARED_STDS)
        rows = Observations(_plain_view(self.space.features(codes[runs])), z, np.ones(len(runs)))
        # The evidence often has one peak with noise and one without.
        starts = [like.logs] if like else [np.pad([0, 0, noise], (0, sum(prior.sizes) - 3)) for noise in (0.0, -6.0)]
        logs, evidence = max((most_probable(prior, rows, start) for start in starts), key=lambda peak: peak[1])
        evidence -= np.log(np.sqrt(2 * np.pi) * scale.slope(z)).sum()
        return _Fit(runs, scale, rows, logs, prior.hyperparameters(logs), evidence)

    def _on_best_scale(self, codes: Codes, y: Column, runs: np.ndarray) -> _Fit:
        values, ones = y[runs], np.ones(len(runs))
        fits = [self._fit(codes, y, runs, TargetScale.fit(values[:, None], ones))]
        sign = np.sign(np.sum(fits[0].rows.y ** 3)) or 1
        low, middle = np.min(sign * values), np.median(sign * values)
        # A pile of equal values would draw the pole onto itself.
        if self.may_log and len(runs) > 2 * _FEWEST_JUDGING_RUNS and np.sum(sign * values == low) == 1:
            scales = [logged_scale(values, ones, sign, low, share * (middle - low)) for share in _GAPS]
            fits += [self._fit(codes, y, runs, scale, fits[0]) for scale in scales]
        return max(fits, key=lambda fit: fit.evidence + _LEAST_GAIN * (fit is fits[0]))

    def _without_strays(self, codes: Codes, y: Column, fit: _Fit) -> _Fit:
        """The worst result for its place goes, in turn. Strays mask each other, so only the whole path is judged."""
        path, cost = [fit], _STRAY_COST + np.log(np.ptp(y[fit.runs]) or 1)
        for _ in range(min(len(fit.runs) // 5, _MOST_STRAYS) if self.outcome.bad_sides else 0):
            badness = np.max(np.outer(self.outcome.bad_sides, fit.errors()), axis=0)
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
        is_wild, is_known = np.zeros(len(y), bool), ~np.isnan(y)
        for side in self.outcome.bad_sides:
            is_wild[is_known] |= beyond_a_gap(side * y[is_known])
        runs = self._some(y, np.flatnonzero(is_known & ~is_wild))
        y = self._uncensored(codes, y, sides, runs) if sides[runs].any() else y
        fit = self._without_strays(codes, y, self._on_best_scale(codes, y, runs))
        if len(fit.runs) < len(runs):
            is_wild[np.setdiff1d(runs, fit.runs)], fit = True, self._on_best_scale(codes, y, fit.runs)
        data = self.space.features(codes[fit.runs]), fit.rows.y[:, 0], fit.rows.weight
        models, shares = [(_plain_view, fit.kernel)], [1.0]
        # Hidden layers have nothing to bend where no input is a number.
        if self.is_deep and self.space.numbers:
            self._surrogate = trained_surrogate(*data[:2], self._surrogate, self.seed + len(y))
            models += (draws := hidden_draws(self._surrogate))  # type: ignore[arg-type]
            shares = [0.5] + [0.5 / len(draws)] * len(draws)
        return Belief(tuple(Posterior(*model, *data) for model in models), np.c_[shares], fit.scale, is_wild)
