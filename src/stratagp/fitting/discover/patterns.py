"""Tests whether a few rows with large errors follow a pattern in the inputs, which mistakes would not do."""

import numpy as np
from jaxtyping import Bool
from scipy.special import betaln, ndtr

from stratagp.common.shapes import Column, Rows

Mask = Bool[np.ndarray, " rows"]
_MOST_CONDITIONS, _MOST_ENDS, _SIGNIFICANCE = 3, 24, 0.01


def _log_choices(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return -np.log1p(n) - betaln(n - k + 1, k + 1)


def _phases(values: Column, is_odd: Mask) -> Column:
    """Return each value's distance from a periodic grid, whose period is the median gap between the marked rows."""
    if len(gaps := np.diff(distinct := np.unique(values[is_odd]))) < 2:
        return 0 * values
    usual = np.argsort(gaps)[(len(gaps) - 1) // 2]
    return np.abs(((values - distinct[usual]) / gaps[usual] + 0.5) % 1 - 0.5).round(6)


def _best_interval(values: Column, is_inside: Mask, is_odd: Mask) -> tuple[float, float, float]:
    """Find the interval of `values` that, among the rows marked `is_inside`, best picks out those marked `is_odd`.

    Returns:
        Minus the logarithm of the hypergeometric chance that so many rows hold so many odd ones, and both ends.
    """
    own, odd = np.sort(values[is_inside]), np.sort(values[is_inside & is_odd])
    ends = np.unique(np.quantile(odd, np.linspace(0, 1, _MOST_ENDS), method="nearest"))
    low, high = (ends[places] for places in np.triu_indices(len(ends)))
    n_in, odd_in = (np.searchsorted(each, high, "right") - np.searchsorted(each, low) for each in (own, odd))
    n, n_odd = np.array([len(values), is_odd.sum()])
    evidence = _log_choices(n, n_odd) - _log_choices(n_in, odd_in) - _log_choices(n - n_in, n_odd - odd_in)
    best = np.argmax(evidence * (odd_in / n_in > n_odd / n))
    return evidence[best], low[best], high[best]


def _best_rule(x: Rows, is_odd: Mask) -> Mask:
    """Mark the rows that the best rule picks, if it beats chance and at least half of those rows are `is_odd`."""
    features = [*x.T, *(_phases(values, is_odd) for values in x.T)]
    # Each condition is penalised for the search over features and thresholds, and a periodic one for its period too.
    places = [len(np.unique(values)) for values in x.T] + [len(x) ** 2] * x.shape[1]
    costs = np.log(len(features)) + np.log(places)
    is_inside, picked, needed, paid = np.ones(len(x), bool), np.zeros(len(x), bool), -np.log(_SIGNIFICANCE), 0.0
    for _ in range(_MOST_CONDITIONS):
        evidence, low, high = np.transpose([_best_interval(values, is_inside, is_odd) for values in features])
        best = np.argmax(evidence - costs)
        is_inside = is_inside & (features[best] >= low[best]) & (features[best] <= high[best])
        paid += costs[best]
        if evidence[best] - paid > needed and is_odd[is_inside].mean() >= 0.5:
            picked, needed = is_inside, evidence[best] - paid
    return picked


def in_a_pattern(x: Rows, is_odd: Mask) -> Mask:
    """Mark the rows that fall under rules which pick out the rows marked `is_odd` far better than chance would.

    A rule has up to three conditions. Each is a range of one feature, such as a rare level or a dose above some limit,
    or a period along one, such as every twelfth month.
    """
    is_left = np.ones(len(x), bool)
    while is_odd[is_left].sum() > 1 and (picked := _best_rule(x[is_left], is_odd[is_left])).any():
        is_left[is_left] = ~picked
    return ~is_left


def is_upper_mode(y: Column, predicted: Column, is_odd: Mask) -> bool:
    """Return whether targets far above their predictions form a mode that grows likelier as the prediction rises.

    Top earners among graduates are such a mode. A slipped decimal point is also easier to notice in a large target,
    but it spreads the odd values far more widely than the others.
    """
    ranks = (np.argsort(np.argsort(predicted)) + 0.5) / len(y)
    # This is Wilcoxon's rank-sum test, in its normal approximation.
    chance = ndtr((0.5 - ranks[is_odd].mean()) * np.sqrt(12 * is_odd.sum()))
    return bool(chance < _SIGNIFICANCE and y[is_odd].std() <= 2 * y[~is_odd].std())
