"""Choosing a shifted logarithm for a skewed target, by the evidence of a small exact GP. See docs/choosing.md."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr, logit, ndtri

from stratagp.common.shapes import Cells, Column
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.folds import steps_in_time
from stratagp.encoding.repeats import find_repeats, first_rows, number_distinct
from stratagp.encoding.shifted_log import ShiftedLog
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Numbers
from stratagp.fitting.discover.pilot import PILOT_ROWS, Pilot
from stratagp.fitting.discover.seasons import find_seasons
from stratagp.gp import Posterior, Sites
from stratagp.gp.deep.clock import Clock
from stratagp.gp.rules import Limits

Scale = TypeVar("Scale")  # a transform of the target, or a fit that uses one
_FEWEST_ROWS = 40
_FEWEST_DISTINCT = 20
_FEWEST_EXACT = 5
_LEAST_SKEW = 0.5
# The transform is linear below this quantile, so that a few stray values do not decide where the logarithm starts.
_LOW_LEVEL = 0.005
# The candidate shifts c of log(y + c). Each is the distance from -c to that quantile, as a share of the distance from
# the quantile to the median. The mildest transform comes first.
_GAPS = (2.0, 0.5, 0.125, 0.03, 0.008)
_LOGIT_GAPS = (0.1, 0.01, 0.001, 0.0001)  # as shares of the distance between the bounds
_LEAST_GAIN = 0.03


def logged_scale(y: Column, weight: Column, sign: float, low: float, gap: float) -> TargetScale:
    """Return the transform that standardises log(sign × y - low + gap)."""
    above = (sign * y - low) / gap
    logs = np.log1p(np.maximum(above, 0)) + np.minimum(above, 0)
    spread = TargetScale.fit(logs[:, None], weight)
    mean, std = spread.centre, spread.scale
    ends = np.sort(sign * (np.array([[0], [logs.max()]]) - mean) / std, axis=0)
    return TargetScale(
        sign * (low + gap * np.expm1(mean)), gap * np.exp(mean) * std, 0 * std, ShiftedLog(sign * std, *ends)
    )


def _logistic(y: Column, weight: Column, low: float, high: float, gap: float) -> TargetScale:
    """Return the transform that standardises the logit of y's position between low - gap and high + gap."""
    span = high - low + 2 * gap
    spread = TargetScale.fit(logit((y[:, None] - low + gap) / span), weight)
    middle, std = expit(spread.centre), spread.scale
    ends = spread.to_model(logit(gap / span) * np.array([[1], [-1]]))
    return TargetScale(
        low - gap + span * middle,
        span * middle * (1 - middle) * std,
        0 * std,
        ShiftedLog(std, ends[0], ends[1], middle),
    )


def _logistic_candidates(y: Column, weight: Column, low: float, high: float) -> list[TargetScale]:
    """Return logit transforms for a target with two bounds, the mildest first.

    If several values lie on a bound, only the mildest is offered. A steeper one would win merely by its density at
    those values.
    """
    if np.isinf(high - low) or len(y) < _FEWEST_ROWS or len(np.unique(y)) < _FEWEST_DISTINCT:
        return []
    gaps = _LOGIT_GAPS[: 1 if np.isin(y, (low, high)).sum() > 1 else None]
    return [_logistic(y, weight, low, high, share * (high - low)) for share in gaps]


def _candidates(y: Column, weight: Column) -> list[TargetScale]:
    """Return shifted logarithms for one target, the mildest first, or none if the target is not skewed."""
    if len(y) < _FEWEST_ROWS or len(np.unique(y)) < _FEWEST_DISTINCT:
        return []
    skew = np.average(TargetScale.fit(y[:, None], weight).to_model(y) ** 3, weights=weight)
    if abs(skew) < _LEAST_SKEW:
        return []
    sign = np.sign(skew)

    def quantile(level: float) -> float:
        return np.quantile(sign * y, level, weights=weight, method="inverted_cdf")

    low = quantile(_LOW_LEVEL)
    # The singularity of the logarithm is kept away from a frequent lowest value, such as zero. Otherwise a steep
    # logarithm would win merely by its density at that value.
    piled = np.average(sign * y <= low, weights=weight)
    least = quantile(min(2 * piled, (1 + piled) / 2)) - low
    gaps = {max(share * (quantile(0.5) - low), least) for share in _GAPS}
    return [logged_scale(y, weight, sign, low, gap) for gap in sorted(gaps, reverse=True) if gap > 0]


def best_scale(
    plain: Scale, families: Iterable[Sequence[Scale]], score: Callable[[Scale], float], margin: float
) -> Scale:
    """Return the transform with the highest score, or `plain` if none beats it by `margin`.

    Each family's transforms are tried in order, for as long as the score rises.
    """
    best, of_plain = plain, score(plain)
    needed = of_plain + margin
    for family in families:
        last = of_plain
        for scale in family:
            if (value := score(scale)) <= last:
                break
            best, needed, last = scale if value > needed else best, max(needed, value), value
    return best


def _censored_moments(z: Column, sides: Column) -> Column:
    """Return the mean and the standard deviation of a normal, by maximum likelihood on exact and censored values."""
    (limits, sides), counts = np.unique([z, sides], axis=1, return_counts=True)

    def loss(guess: Column) -> float:
        scores = (guess[0] - limits) / np.exp(guess[1])
        return -np.average(np.where(sides, log_ndtr(sides * scores), -0.5 * scores**2 - guess[1]), weights=counts)

    mean, log_std = minimize(loss, np.zeros(2), tol=1e-7).x
    return np.array([mean, np.exp(log_std)])


def uncensored(scale: TargetScale, y: Cells, sides: Cells) -> TargetScale:
    """Restandardise the scale by the moments of a censored normal, since the limits alone understate the spread."""
    if not sides.any():
        return scale
    moments = np.repeat([[0.0], [1.0]], y.shape[1], axis=1)
    for output, (z, side) in enumerate(zip(scale.to_model(y).T, sides.T, strict=True)):
        exact = z[(side == 0) & ~np.isnan(z)]
        if side.any() and len(np.unique(exact)) >= _FEWEST_EXACT:
            moments[:, output] = _censored_moments(z[~np.isnan(z)], side[~np.isnan(z)])
    return scale.restandardised(*moments).with_noise_of(scale)


class _Scorer:
    """Scores a transform of the target by the log density per row that a small GP gives y, in y's own units.

    That GP, the `Pilot`, is refitted for each transform, starting from the previous fit.
    """

    def __init__(self, x: Cells, y: Column, noise_std: Column, sides: Column, clock: Clock | None) -> None:
        self.x, self.y, self.noise_std, self.sides, self.clock = x, y, noise_std, sides, clock
        self.pilot: Pilot | None = None
        self.least_loss = np.inf  # among the nonlinear transforms tried so far

    def _loss(self, scale: TargetScale, gp: Posterior) -> float:
        """Return the leave-one-out predictions' continuous ranked probability score times their mean's RMSE."""
        (mean, variance), levels = gp.leave_one_out(), np.linspace(0.025, 0.975, 20)[:, None]
        errors = self.y - scale.to_units((mean + np.sqrt(variance) * ndtri(levels))[..., None])[..., 0]
        return (
            2 * np.maximum(levels * errors, (levels - 1) * errors).mean() * np.sqrt(np.mean(errors.mean(axis=0) ** 2))
        )

    def __call__(self, scale: TargetScale) -> float:
        x, sides, ones = self.x, self.sides, np.ones(len(self.x))
        scale = uncensored(scale, self.y[:, None], sides[:, None])
        z = scale.to_model(self.y[:, None])[:, 0]
        slope = scale.slope(z[:, None])[:, 0]
        if not sides.any():
            sites = Sites(z, ones, (self.noise_std / slope) ** 2)
            self.pilot = Pilot.fit(x, sites, clock=self.clock, like=self.pilot)
            gp = self.pilot.given(x, sites)
            if scale.shifted_log:
                # The density favours a steep transform that fits the smallest values, however badly it fits the
                # largest. So a transform is rejected if its loss in y's units is worse than an earlier one's.
                if (loss := self._loss(scale, gp)) > self.least_loss:
                    return -np.inf
                self.least_loss = loss
            return gp.solution.log_evidence / len(x) - np.log(slope).mean()
        # Score each row by its leave-one-out density, or a censored row by its leave-one-out probability.
        self.pilot, _, left_out = Pilot.censored(x, Limits(z, sides), ones, clock=self.clock, like=self.pilot)
        densities = -0.5 * ((z - left_out.centre) / left_out.std) ** 2 - np.log(
            np.sqrt(2 * np.pi) * left_out.std * slope
        )
        return np.where(sides, left_out.log_chance, densities).mean()


def _scale_of(
    x: Cells, y: Column, noise_std: Column, sides: Column, data: Dataset, low: float, high: float
) -> TargetScale:
    rows = np.flatnonzero(~np.isnan(y) & ((weight := data.weight) > 0))
    best = TargetScale.fit(y[rows, None], weight[rows])
    families = _candidates(y[rows], weight[rows]), _logistic_candidates(y[rows], weight[rows], low, high)
    if not any(families):
        return best
    clock = None
    if data.times is not None and (steps := steps_in_time(x[rows], data.times[rows])).any():
        # A jump in level skews a series, and a logarithm would bend its trend. So the GP is told of jumps and seasons.
        time, series = (int(steps.argmax()),), Batch.of(x[rows], best.to_model(y[rows, None]))
        clock = Clock.of(series.x, time, find_seasons(series, time, []))
    # Take a sample in which each row's probability follows its weight.
    rows = rows[np.argsort(np.random.default_rng(0).exponential(size=len(rows)) / weight[rows])[:PILOT_ROWS]]
    # Copies are dropped, since a copy is predicted perfectly from its original under any transform.
    rows = rows[first_rows(number_distinct(find_repeats(x[rows], y[rows, None]), y[rows]))]
    # The margin shrinks with the share of censored rows, since only exact values tell the transforms apart.
    margin = _LEAST_GAIN * np.mean(sides[rows] == 0) + 2 / len(rows)
    return best_scale(best, families, _Scorer(x[rows], y[rows], noise_std[rows], sides[rows], clock), margin)


def side_by_side(scales: list[TargetScale]) -> TargetScale:
    """Combine the scales of single targets into one scale for all of them."""
    curve = ShiftedLog(*np.hstack([np.broadcast_arrays(*(scale.shifted_log or np.zeros((4, 1)))) for scale in scales]))
    centre, spread = np.hstack([(scale.centre, scale.scale) for scale in scales])
    return TargetScale(centre, spread, 0 * spread, curve if curve.rate.any() else None)


def numbers_with_logarithms(x: Cells, data: Dataset, bounds: Bounds | None = None) -> Numbers:
    """Return the targets' encoder, with a logarithm or a logit for each target that is better modelled with one."""
    ends = np.transpose(bounds[:2]) if bounds else [(-np.inf, np.inf)] * len(data.target_names)
    censoring = Numbers.fit(data).within(bounds).censoring(data)
    columns = zip(data.targets.T, data.noise_std.T, censoring.T, ends, strict=True)
    scales = [_scale_of(x, y, std, sides, data, *pair) for y, std, sides, pair in columns]
    scale = side_by_side(scales).with_noise_of(Numbers.fit(data).scale)
    if data.stream:
        # All processes use the first one's choice, since different hardware could decide a close case differently.
        plain = {name: values.tolist() for name, values in scale.to_dict().items()}
        scale = TargetScale.from_dict(current_process_group().gather_values(plain)[0])
    return Numbers(data.target_names, scale)
