"""Finds numeric columns that are really labels, such as a supplier's code, so that each value has its own effect."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.fitting.discover.pilot import PILOT_ROWS, Pilot
from stratagp.gp import Sites

Levels = Int[np.ndarray, " rows"]  # the rank of each row's value among the distinct ones

_FEWEST_LEVELS, _MOST_LEVELS, _FEWEST_ROWS_PER_LEVEL = 6, 512, 2.5
_MOST_SCREENED_ROWS, _MOST_TRIED = 5000, 3
# A feature is tested further if the jumps between its neighbouring values explain this share of the residual variance,
# and have this z-score.
_LEAST_SHARE, _LEAST_SCORE = 0.1, 4.0
_LEAST_GAIN = 6.0  # in nats


def _jaggedness(levels: Int[np.ndarray, " rows"], residuals: Cells) -> float:
    """Return the share of the residual variance that comes from jumps between neighbouring levels' means.

    Return zero if the jumps are not clearly larger than chance.
    """
    counts = np.bincount(levels)
    means = np.transpose([np.bincount(levels, column) for column in residuals.T]) / counts[:, None]
    within = np.sum((residuals - means[levels]) ** 2) / (len(levels) - len(counts))
    errors = 1 / counts[1:] + 1 / counts[:-1]
    squares = np.sum(np.diff(means, axis=0) ** 2, axis=1)
    if np.mean(squares / errors) < within * (1 + _LEAST_SCORE * np.sqrt(3 / len(errors))):
        return 0.0
    return np.average(squares - within * errors, weights=1 / errors) / 2 / (residuals.var(axis=0).sum() + 1e-12)


def _numbered(values: Column | Rows) -> Int[np.ndarray, " rows"]:
    return np.unique(values.round(6), return_inverse=True, axis=0 if values.ndim > 1 else None)[1]


def _jagged(x: Rows, y: Cells, numbers: list[int], levels: dict[int, Levels]) -> list[int]:
    """Return the features whose values seem to have effects of their own, the clearest first.

    Of features that divide the rows into the same sets, only one is returned.
    """
    bounded = np.tanh(x / 2)
    smooth = np.c_[np.ones(len(x)), bounded, bounded[:, numbers] ** 2]
    residuals = y - smooth @ np.linalg.solve(smooth.T @ smooth + np.eye(smooth.shape[1]), smooth.T @ y)
    shares = {feature: _jaggedness(own, residuals) for feature, own in levels.items()}
    hinted = sorted((feature for feature in shares if shares[feature] > _LEAST_SHARE), key=shares.__getitem__)
    return list({number_distinct(levels[feature]).tobytes(): feature for feature in hinted}.values())[::-1]


def _source(x: Rows, levels: dict[int, Levels]) -> tuple[int, ...]:
    """Return the largest set of features whose values recur together, as a town's coordinates and altitude do.

    These are the features that are all determined by one of them. That one's commonest value is ignored in the test,
    since it may be the filler for empty cells.
    """
    features, best = np.array(list(levels)), tuple[int, ...]()
    for feature in sorted(levels, key=lambda each: -levels[each].max())[:_MOST_TRIED]:
        own = levels[feature]
        rows = own != np.bincount(own).argmax()
        follows = np.all(x[np.ix_(rows, features)] == x[np.ix_(first_rows(own)[own[rows]], features)], axis=0)
        best = max(best, tuple(features[follows].tolist()), key=len)
    return best if len(best) > 1 and _numbered(x[:, best]).max() < len(x) / _FEWEST_ROWS_PER_LEVEL else ()


def find_levels(x: Rows, y: Cells, categories: Sequence[range]) -> dict[tuple[int, ...], float]:
    """Find the numeric features that act as labels: each distinct value adds its own random offset to the target.

    Return a dict from each label's feature indices to the variance of its offsets. A single feature's offsets must
    explain the rows clearly better than a smooth GP does. Features that repeat in fixed combinations, as a site's
    coordinates do, count as one label without that test. The rows must be in a random order.
    """
    x, y = x[:_MOST_SCREENED_ROWS], y[:_MOST_SCREENED_ROWS, int(y.shape[1] == 2) :]
    numbers = sorted(set(range(x.shape[1])).difference(*categories))
    most = min(_MOST_LEVELS, len(x) / _FEWEST_ROWS_PER_LEVEL)
    levels = {feature: _numbered(x[:, feature]) for feature in numbers}
    if not (levels := {feature: own for feature, own in levels.items() if _FEWEST_LEVELS <= own.max() + 1 <= most}):
        return {}
    y, source = (y - y.mean(axis=0)) / (np.sqrt(y.var(axis=0).mean()) or 1), _source(x, levels)
    lone = [(feature,) for feature in _jagged(x, y, numbers, levels) if feature not in source]
    x, y, smooth, pilot, found = x[:PILOT_ROWS], y[:PILOT_ROWS], None, None, {}
    for features in [*filter(None, [source]), *lone][:_MOST_TRIED]:
        if smooth is None and features != source:
            smooth = (pilot := Pilot.fit(x, Sites.of(y), categories, like=pilot)).given(x, Sites.of(y))
        sites = Sites.of(y, groups=_numbered(x[:, features]))
        with_offsets = Pilot.fit(x, sites, categories, like=pilot).given(x, sites)
        if smooth is None or with_offsets.solution.log_evidence > smooth.solution.log_evidence + _LEAST_GAIN:
            # These offsets are subtracted, so that the next feature is tested on what remains.
            y = y - with_offsets.kernel.group_variance * (sites.share_group() @ with_offsets.solution.coefficients)
            found[features], smooth = with_offsets.kernel.group_variance, None
    return found
