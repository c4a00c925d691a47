"""Fixed basis functions of a table's single columns. Each works in NumPy, and inside a JAX computation."""

from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed, Part
from stratagp.core.parts import static_field

_MOST_LEVELS = 256
# The squared distance below which a row matches a level. It is far above float32's rounding error, and far below the
# squared distance between two levels.
_SAME_LEVEL = 1e-3


class Levels(Part):
    """Recognises a category's commonest levels from its encoded features, whichever encoding was used."""

    start: int = static_field()
    codes: Fixed  # (levels, features)

    @classmethod
    def of(cls, x: Float[np.ndarray, "rows width"], features: range) -> Self:
        codes, counts = np.unique(x[:, features].round(6), axis=0, return_counts=True)
        return cls(features.start, Fixed(codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]))

    @property
    def count(self) -> int:
        return self.codes.array.shape[0]

    @property
    def features(self) -> range:
        return range(self.start, self.start + self.codes.array.shape[1])

    def indicators(self, x: Float[Array, "rows width"]) -> Bool[Array, "rows levels"]:
        """Return one-hot indicators of the rows' levels. They are all zero for a level that is not in `codes`."""
        given, codes = x[:, self.start : self.features.stop], self.codes.value
        return (given**2).sum(axis=1)[:, None] - 2 * given @ codes.T + (codes**2).sum(axis=1) < _SAME_LEVEL


class Cycles(Part):
    """A sine and a cosine of some features, each at its own angular frequency."""

    features: tuple[int, ...] = static_field()
    frequencies: Fixed

    def __call__(self, x: Float[Array, "rows width"]) -> Float[Array, "rows 2*cycles"]:
        angles = x[:, list(self.features)] * self.frequencies.value
        return xp.concatenate([xp.sin(angles), xp.cos(angles)], axis=1)


def quantile_knots(values: Float[np.ndarray, " rows"], n_bins: int) -> Float[np.ndarray, " knots"]:
    """Return at least two distinct knots that divide the values into up to `n_bins` bins of about equal counts."""
    distinct, counts = np.unique(values.round(6), return_counts=True)
    # An inner value that only one row has is moved halfway to the next, so that the model does not store it.
    distinct[1:-1] += (counts[1:-1] == 1) * np.diff(distinct)[1:] / 2
    if len(distinct) <= n_bins + 1:
        return distinct if len(distinct) > 1 else distinct + np.arange(2)
    # The count of a very frequent value, such as zero, is capped so that it does not use up the knots.
    weights = np.minimum(counts, max(np.sort(counts)[:-1].sum() / n_bins, 1))
    return np.unique(np.quantile(distinct, np.linspace(0, 1, n_bins + 1), weights=weights, method="inverted_cdf"))


def rank_scores(values: Float[np.ndarray, " rows"], knots: Float[np.ndarray, " knots"]) -> Float[np.ndarray, " knots"]:
    """Return each knot's mid-rank among the values, scaled so that the values' ranks have mean 0 and variance 1."""
    ordered = np.sort(values.round(6))
    ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, side="right")
    of_values = np.interp(ordered, knots, ranks)
    return (ranks - of_values.mean()) / (of_values.std() or len(values))
