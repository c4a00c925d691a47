"""Choosing a shifted logarithm for a skewed target, by the evidence of a small exact GP. See docs/choosing.md."""

from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import bucket_above
from stratagp.core.batch import Batch
from stratagp.encoding.shifted_log import ShiftedLog
from stratagp.estimators.arguments import kernel_from
from stratagp.estimators.target_scale import Cells, TargetScale
from stratagp.likelihoods import Gaussian
from stratagp.models import ExactGP
from stratagp.objectives import log_marginal_likelihood
from stratagp.training import Interrupted, fit

Column = Float[np.ndarray, " rows"]
_FEWEST_ROWS = 40
_FEWEST_DISTINCT = 20
_LEAST_SKEW = 0.5
# The curve is straight below this quantile, so that a few stray values do not fix where the logarithm starts.
_LOW_LEVEL = 0.005
# From the logarithm's pole to that quantile, as shares of the distance from there to the median. Mildest first.
_GAPS = (2.0, 0.5, 0.125, 0.03, 0.008)
_TRIAL_ROWS = 512
_TRIAL_STEPS = 80
_LEAST_GAIN = 0.03


def _logged(y: Column, weight: Column, sign: float, low: float, gap: float) -> TargetScale:
    """The scale on which log(sign × y - low + gap) is standardised."""
    above = (sign * y - low) / gap
    logs = np.log1p(np.maximum(above, 0)) + np.minimum(above, 0)
    spread = TargetScale.fit(logs[:, None], weight)
    mean, std = spread.centre, spread.scale
    ends = np.sort(sign * (np.array([[0], [logs.max()]]) - mean) / std, axis=0)
    return TargetScale(
        sign * (low + gap * np.expm1(mean)), gap * np.exp(mean) * std, 0 * std, ShiftedLog(sign * std, *ends)
    )


def _candidates(y: Column, weight: Column) -> list[TargetScale]:
    """Ever stronger logarithms for one target, or none if it is not skewed."""
    if len(y) < _FEWEST_ROWS or len(np.unique(y)) < _FEWEST_DISTINCT:
        return []
    skew = np.average(TargetScale.fit(y[:, None], weight).to_model(y) ** 3, weights=weight)
    if abs(skew) < _LEAST_SKEW:
        return []
    sign = np.sign(skew)

    def quantile(level: float) -> float:
        return np.quantile(sign * y, level, weights=weight, method="inverted_cdf")

    low = quantile(_LOW_LEVEL)
    # Otherwise a pile of equal values, such as zeros, would draw the pole onto itself, for the density there.
    piled = np.average(sign * y <= low, weights=weight)
    least = quantile(min(2 * piled, (1 + piled) / 2)) - low
    gaps = {max(share * (quantile(0.5) - low), least) for share in _GAPS}
    return [_logged(y, weight, sign, low, gap) for gap in sorted(gaps, reverse=True) if gap > 0]


def _evidence(x: Cells, y: Column, scale: TargetScale) -> float:
    """The log density of y per row, in its own units, under an exact GP on this scale."""
    z, width = scale.to_model(y[:, None]), x.shape[1]
    data, kernel = Batch.of(x, z), kernel_from("matern52", width).for_width(width)
    model = ExactGP(Gaussian().for_outputs(1), kernel, data.padded(bucket_above(len(x))))
    try:
        history = fit(model, data, log_marginal_likelihood, learning_rate=0.1, max_steps=_TRIAL_STEPS, dtype="float64")[
            1
        ]
    except Interrupted:
        # A trial is no model.
        raise KeyboardInterrupt from None
    return history.objective[-1] - np.log(scale.slope(z)).mean()


def _best_scale(encoded: Callable[[], Cells], y: Column, weight: Column) -> TargetScale:
    rows = np.flatnonzero(~np.isnan(y) & (weight > 0))
    best = TargetScale.fit(y[rows, None], weight[rows])
    if not (candidates := _candidates(y[rows], weight[rows])):
        return best
    # Each row's chance follows its weight.
    rows = rows[np.argsort(np.random.default_rng(0).exponential(size=len(rows)) / weight[rows])[:_TRIAL_ROWS]]
    x, y = encoded()[rows], y[rows]
    last = _evidence(x, y, best)
    needed = last + _LEAST_GAIN + 2 / len(rows)
    for candidate in candidates:
        if (evidence := _evidence(x, y, candidate)) <= last:
            break
        best, last = candidate if evidence > needed else best, evidence
    return best


def scale_with_logarithms(encode: Callable[[], Cells], y: Cells, weight: Column) -> TargetScale:
    """Each target on the scale that suits it. `encode` gives the inputs, and is called only if a target is skewed."""
    encoded = cache(encode)
    scales = [_best_scale(encoded, column, weight) for column in y.T]
    shifted_log = ShiftedLog(*np.hstack([own.shifted_log or np.zeros((3, 1)) for own in scales]))
    centre, scale = np.hstack([(own.centre, own.scale) for own in scales])
    return TargetScale(centre, scale, 0 * scale, shifted_log if shifted_log.rate.any() else None)
