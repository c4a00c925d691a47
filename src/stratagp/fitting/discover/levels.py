"""Finding numbers whose values each have an effect of their own, like a supplier's code or a site's place."""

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
# For a hint: the share of the residual variance that the jumps from level to level explain, and their standard score.
_LEAST_SHARE, _LEAST_SCORE = 0.1, 4.0
_LEAST_GAIN = 6.0  # in nats


def _jaggedness(levels: Int[np.ndarray, " rows"], residuals: Cells) -> float:
    """The share of the variance by which neighbouring levels' means differ beyond chance. Zero if chance may be all."""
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

    Of features that divide the rows alike, one stands for all.
    """
    bounded = np.tanh(x / 2)
    smooth = np.c_[np.ones(len(x)), bounded, bounded[:, numbers] ** 2]
    residuals = y - smooth @ np.linalg.solve(smooth.T @ smooth + np.eye(smooth.shape[1]), smooth.T @ y)
    shares = {feature: _jaggedness(own, residuals) for feature, own in levels.items()}
    hinted = sorted((feature for feature in shares if shares[feature] > _LEAST_SHARE), key=shares.__getitem__)
    return list({number_distinct(levels[feature]).tobytes(): feature for feature in hinted}.values())[::-1]


def _source(x: Rows, levels: dict[int, Levels]) -> tuple[int, ...]:
    """Return the largest set of features whose values recur together, as those of one site or one paper do.

    They are the features that are constant within the values of one of them. Its commonest value may stand for
    empty cells, and is passed over.
    """
    features, best = np.array(list(levels)), tuple[int, ...]()
    for feature in sorted(levels, key=lambda each: -levels[each].max())[:_MOST_TRIED]:
        own = levels[feature]
        rows = own != np.bincount(own).argmax()
        follows = np.all(x[np.ix_(rows, features)] == x[np.ix_(first_rows(own)[own[rows]], features)], axis=0)
        best = max(best, tuple(features[follows].tolist()), key=len)
    return best if len(best) > 1 and _numbered(x[:, best]).max() < len(x) / _FEWEST_ROWS_PER_LEVEL else ()


def find_levels(x: Rows, y: Cells, categories: Sequence[range]) -> dict[tuple[int, ...], float]:
    """Return the sets of numeric features in which each value has an offset, with the variance of those offsets.

    A lone feature's offsets must explain the rows clearly better than a smooth GP does. Features that recur together
    show by that alone that the rows come from a few sources, and always get offsets. The rows are in a random order.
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
            # The next number has to explain what these offsets leave.
            y = y - with_offsets.kernel.group_variance * (sites.share_group() @ with_offsets.solution.coefficients)
            found[features], smooth = with_offsets.kernel.group_variance, None
    return found
