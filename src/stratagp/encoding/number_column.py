"""Encodes a numeric column."""

from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal

import numpy as np
import polars as pl
from annotated_types import Gt
from jaxtyping import Bool, Float

from stratagp.encoding.columns import CONSTANT, EMPTY, ColumnEncoder, Encoded, LeftOut, RowCount
from stratagp.encoding.values import number_values

# Standardised values are clipped here. It is far beyond any lengthscale, and its square still fits in float32.
FARTHEST = 1e12
# An outlier's gap to the other values is over this many times their range. Even a long tail has no such gap.
_OUTLYING_GAP = 20
# An extra feature measures how far an outlier lies beyond the usual range. This is its value at the farthest one.
_FAR_FEATURE = 3.0
_MOST_OUTLIERS, _FEWEST_USUAL_VALUES, _MOST_OUTLYING_SHARE = 3, 10, 0.25


def standardise(
    values: Float[np.ndarray, "*shape"],
    centre: float | Float[np.ndarray, " columns"],
    scale: float | Float[np.ndarray, " columns"],
) -> Float[np.ndarray, "*shape"]:
    """Return a new array of (values - centre) / scale, in which NaN stays NaN."""
    with np.errstate(over="ignore"):
        # Halved first, because the difference of two finite numbers can overflow.
        result = np.multiply(values, 0.5, dtype=np.float64)
        result -= 0.5 * centre
        result /= 0.5 * scale
    return np.clip(result, -FARTHEST, FARTHEST, out=result)


def outlying_values(values: Float[np.ndarray, " rows"]) -> tuple[float, ...]:
    """Return the few extreme values, such as -9999, beside which standardising would make all others look equal."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    halves, found = distinct / 2, []
    for low, high in product(range(_MOST_OUTLIERS + 1), len(distinct) - np.arange(_MOST_OUTLIERS + 1)):
        if high - low >= _FEWEST_USUAL_VALUES and counts[low:high].sum() >= (1 - _MOST_OUTLYING_SHARE) * counts.sum():
            gaps = [halves[end] - halves[end - 1] for end in (low, high) if 0 < end < len(distinct)]
            if all(gap / _OUTLYING_GAP > halves[high - 1] - halves[low] for gap in gaps):
                found.append((*distinct[:low].tolist(), *distinct[high:].tolist()))
    return max(found, key=len, default=())


def with_empty_mark(parts: list[Float[np.ndarray, " rows"]], empty: Bool[np.ndarray, " rows"], marked: bool) -> Encoded:
    """Stack the features, with zeros in empty cells. If `marked`, add an indicator of those cells."""
    return Encoded(np.stack([np.where(empty, 0, part) for part in parts] + [empty] * marked, axis=1), empty)


@dataclass(frozen=True)
class NumberColumn(ColumnEncoder):
    """Encodes a number as `(value - centre) / scale`, followed by an indicator if training had empty cells.

    `outliers` are left out of the centre and the scale. If there is a `usual_range`, they are real values, and a second
    feature says on a log scale how far a value lies beyond that range. Otherwise they are codes for an empty cell.
    """

    name: str
    centre: float
    scale: Annotated[float, Gt(0)]
    n_empty: RowCount = 0
    features: tuple[int, ...] = ()
    kind: Literal["number"] = "number"
    outliers: tuple[float, ...] = ()
    usual_range: tuple[float, ...] = ()
    # Whether most rows shared their value with another row. A model may then hold each value, as it would a label.
    repeats: bool = False

    @property
    def codes(self) -> tuple[float, ...]:
        """The values that stand for an empty cell."""
        return () if self.usual_range else self.outliers

    @property
    def lists_values(self) -> bool:
        return self.repeats or bool(self.outliers)

    @classmethod
    def fit(
        cls, values: Float[np.ndarray, " rows"], name: str, outliers: tuple[float, ...] = (), as_empty: bool = False
    ) -> "NumberColumn | LeftOut":
        filled = values[~np.isnan(values) & ~np.isin(values, outliers)]
        n_empty = len(values) - len(filled) if as_empty else int(np.isnan(values).sum())
        if not len(filled):
            return LeftOut(name, EMPTY)
        # Scaling by a power of two is exact, and keeps the squares of 1e300 and 1e-300 in range.
        exponent = np.frexp(np.abs(filled).max())[1]
        unit = np.ldexp(filled, -exponent)
        centre, scale = float(np.ldexp(unit.mean(), exponent)), float(np.ldexp(unit.std(), exponent))
        # Values that differ only by rounding, like 0.3 and 0.1 + 0.2, must not be blown up to unit variance.
        if np.ptp(unit) <= 2 * np.finfo(np.float64).eps or scale < np.finfo(np.float64).tiny:
            if not n_empty:
                return LeftOut(name, CONSTANT)
            centre = float(filled[0])
            scale = abs(centre) or 1.0
        repeats = bool(2 * np.sum(np.unique(filled, return_counts=True)[1] == 1) < len(filled))
        if as_empty or not outliers:
            return cls(name, centre, scale, n_empty, outliers=outliers, repeats=repeats)
        low, high = standardise(np.array([filled.min(), filled.max()]), centre, scale).tolist()
        usual = low if min(outliers) < centre else -FARTHEST, high if max(outliers) > centre else FARTHEST
        return cls(name, centre, scale, n_empty, outliers=outliers, usual_range=usual, repeats=repeats)

    @property
    def width(self) -> int:
        return 1 + bool(self.usual_range) + bool(self.n_empty)

    def encode_numbers(self, values: Float[np.ndarray, " rows"]) -> Encoded:
        empty, scores = np.isnan(values), standardise(values, self.centre, self.scale)
        if not self.usual_range:
            return with_empty_mark([scores], empty | np.isin(values, self.outliers), bool(self.n_empty))
        inside = np.clip(scores, self.usual_range[0], self.usual_range[1])
        return with_empty_mark([inside, np.arcsinh(scores - inside) * self._excess_scale], empty, bool(self.n_empty))

    @property
    def _excess_scale(self) -> float:
        return _FAR_FEATURE / np.arcsinh(np.abs(standardise(np.array(self.outliers), self.centre, self.scale)).max())

    def values_of(self, features: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, " rows"]:
        """Decode features into numbers. They are rounded, so that a value that many rows shared comes back exactly."""
        scores = features[:, 0] + (np.sinh(features[:, 1] / self._excess_scale) if self.usual_range else 0)
        return (self.centre + self.scale * scores).round(5 - int(np.ceil(np.log10(self.scale))))

    def encode(self, series: pl.Series) -> Encoded:
        values = number_values(series, self.name)
        if not (self.outliers or self.n_empty):
            # Empty cells stay NaN.
            return Encoded(standardise(values, self.centre, self.scale)[:, None], np.isnan(values))
        return self.encode_numbers(values)

    def summary(self) -> str:
        meaning = "stands for no value" if self.codes else "lies far from the rest"
        outliers = "".join(f"; {value:g} {meaning}" for value in self.outliers)
        return f"number: mean {self.centre:.6g}, standard deviation {self.scale:.4g}{outliers}"
