"""Columns of numbers whose meaning the user has declared: angles, and each row's exposure or number of trials."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import polars as pl
from annotated_types import Gt
from jaxtyping import Bool, Float

from stratagp.common.shapes import Column
from stratagp.encoding.columns import ColumnEncoder, Encoded, RowCount
from stratagp.encoding.number_column import with_empty_mark
from stratagp.encoding.values import number_values, refuse_cell

NO_SIZE = 1e-100  # stands for zero, which has no logarithm


@dataclass(frozen=True)
class AngleColumn(ColumnEncoder):
    """Encodes an angle as its cosine and sine, followed by an indicator if training had empty cells."""

    name: str
    period: Annotated[float, Gt(0)]
    n_empty: RowCount = 0
    features: tuple[int, ...] = ()
    kind: Literal["angle"] = "angle"

    @classmethod
    def fit(cls, series: pl.Series, name: str, period: float) -> "AngleColumn":
        return cls(name, period, int(np.isnan(number_values(series, name)).sum()))

    @property
    def width(self) -> int:
        return 2 + bool(self.n_empty)

    def encode(self, series: pl.Series) -> Encoded:
        return self.encode_numbers(number_values(series, self.name))

    def encode_numbers(self, values: Column) -> Encoded:
        angle = values % self.period * (2 * np.pi / self.period)
        return with_empty_mark([np.cos(angle), np.sin(angle)], np.isnan(values), bool(self.n_empty))

    def values_of(self, features: Float[np.ndarray, "rows width"]) -> Column:
        return np.arctan2(features[:, 1], features[:, 0]) * self.period / (2 * np.pi) % self.period

    def summary(self) -> str:
        return f"angle: period {self.period:g}"


@dataclass(frozen=True)
class SizeColumn(ColumnEncoder):
    """Encodes a row's exposure, or its number of trials, as a logarithm. Only the likelihood uses it."""

    name: str
    kind: Literal["exposure", "number of trials"]
    features: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return 1

    def allows(self, values: Column) -> Bool[np.ndarray, " rows"]:
        """Return which values are valid: not negative, and for a number of trials also whole."""
        return (values >= 0) & (values % 1 == 0) if self.kind == "number of trials" else values >= 0

    def encode(self, series: pl.Series) -> Encoded:
        values, is_whole = number_values(series, self.name), self.kind == "number of trials"
        for row in np.flatnonzero(~self.allows(values)).tolist():
            cell = "" if np.isnan(values[row]) else f"{values[row]:g}"
            refuse_cell(row, self.name, cell, f"but the {self.kind} must be a {'whole ' * is_whole}number from 0 up.")
        return self.encode_numbers(values)

    def encode_numbers(self, values: Column) -> Encoded:
        # This takes a maximum and not a sum, since ONNX Runtime drops the addition of so small a constant.
        return Encoded(np.log(np.maximum(values, NO_SIZE))[:, None], np.isnan(values))

    def values_of(self, features: Float[np.ndarray, "rows 1"]) -> Column:
        values = np.exp(features[:, 0])
        return values if self.kind == "exposure" else np.rint(values)

    def summary(self) -> str:
        return self.kind
