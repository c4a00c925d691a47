"""The range that a numeric target cannot leave."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import resolve_name
from stratagp.common.row_numbers import named_row
from stratagp.common.shapes import Cells, PerOutput
from stratagp.encoding.dataset import Dataset

# With fewer distinct values the target is like a rating, and its zeros are not treated as censored.
_FEWEST_DISTINCT = 10
_LEAST_PILED_SHARE, _FEWEST_PILED = 0.02, 2


class Bounds(NamedTuple):
    """Each target's least and greatest value, or ±inf. Whatever a model predicts beyond a bound is moved onto it."""

    low: PerOutput
    high: PerOutput
    # False if inferred from the data, so that a value beyond it is still possible.
    is_given: Bool[np.ndarray, " outputs"]
    # Whether so many values lie on a bound that they are treated as censored there.
    is_piled: Bool[np.ndarray, " outputs"]

    @classmethod
    def fit(cls, data: Dataset, given: Any) -> "Bounds | None":
        """Return the bounds that the user gave, or else a lower bound of 0 for a target that was never negative."""
        pairs = _pairs(given, data.target_names)
        each = [
            _inferred(column[data.used], censoring[data.used]) if pair is None else _checked(name, pair, column)
            for name, pair, column, censoring in zip(
                data.target_names, pairs, data.targets.T, data.censoring.T, strict=True
            )
        ]
        bounds = cls(*map(np.array, zip(*each, strict=True)))
        return bounds if np.isfinite(bounds[:2]).any() else None

    def standardised(self, centre: PerOutput, scale: PerOutput) -> "Bounds":
        return self._replace(low=(self.low - centre) / scale, high=(self.high - centre) / scale)

    def censoring(self, y: Cells) -> Cells:
        """Return -1 for each value that counts as censored at the lower bound, 1 at the upper one, and 0 elsewhere."""
        return self.is_piled * (1.0 * (y == self.high) - (y == self.low))


def _pairs(given: Any, names: tuple[str, ...]) -> list[Any]:
    """Return what the user gave for each target, from one pair for all or a dict by name."""
    if not isinstance(given, Mapping):
        return [given] * len(names)
    by_name = {resolve_name(str(name), names): pair for name, pair in given.items()}
    return [by_name.get(name) for name in names]


def _inferred(y: Float[np.ndarray, " rows"], censoring: Float[np.ndarray, " rows"]) -> tuple[float, float, bool, bool]:
    """Return the fields of `Bounds` for a target whose bounds the user did not give."""
    if np.any((y < 0) | ((y == 0) & (censoring < 0))):
        return -np.inf, np.inf, False, False
    y = y[~np.isnan(y)]
    has_pile = np.sum(y == 0) >= max(_FEWEST_PILED, _LEAST_PILED_SHARE * len(y))
    return 0.0, np.inf, False, bool(has_pile and len(np.unique(y)) >= _FEWEST_DISTINCT)


def _checked(name: str, pair: Any, y: Float[np.ndarray, " rows"]) -> tuple[float, float, bool, bool]:
    """Return the fields of `Bounds` for the user's pair, or refuse it if it is malformed or a value lies outside."""
    is_pair = isinstance(pair, list | tuple | np.ndarray) and len(pair) == 2
    if not is_pair or not all(end is None or isinstance(end, Real) for end in pair):
        raise InputError(f"bounds must be (low, high), with None for an open side, not {pair!r}.")
    low, high = (float(open_end if end is None else end) for end, open_end in zip(pair, (-np.inf, np.inf), strict=True))
    if not low < high:
        raise InputError(f"The lower bound must lie below the upper one, but they are {low:g} and {high:g}.")
    for row in np.flatnonzero((y < low) | (y > high)):
        raise InputError(
            f"{named_row(row)} of {quoted(name)} holds {y[row]:.12g}, outside its bounds of {low:g} to "
            f"{high:g}. Mend the cell, or widen the bounds."
        )
    return low, high, True, True
