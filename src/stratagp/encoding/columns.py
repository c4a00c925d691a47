"""What the encoders of all kinds of column have in common.

Two random rows differ by a mean square of 2 in a standardised number. Categories and cycles are scaled
to differ by about as much, so that each source column starts with a like weight in a kernel's distance.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
import polars as pl
from annotated_types import Interval
from jaxtyping import Bool, Float

from stratagp.common.messages import counted

CONSTANT = "the same in every row"
EMPTY = "empty"
RowCount = Annotated[int, Interval(ge=0, lt=2**53)]


def is_more_common(count: int, n_rows: int, training_count: int, n_training_rows: int) -> bool:
    """Return whether something is over twice as frequent in new rows as in training, and significantly so."""
    from scipy.special import bdtrc  # `stratagp --help` should not wait for SciPy.

    # This is a binomial test. If the rates were equal, the chance that a case falls among the new rows would be their
    # share of all rows.
    chance = bdtrc(count - 1, count + training_count, n_rows / (n_rows + n_training_rows))
    return bool(chance < 1e-4 and count * n_training_rows > 2 * training_count * n_rows)


class Encoded(NamedTuple):
    features: Float[np.ndarray, "rows width"]
    is_empty: Bool[np.ndarray, " rows"]
    new_levels: tuple[str, ...] = ()


class ColumnEncoder:
    """The base of the encoders of single columns. `features` has the column's indices in the encoded matrix.

    Each subclass stores only its own fields. The values here are the defaults for the fields that it lacks.
    """

    name: str
    kind: str
    features: tuple[int, ...] = ()
    n_empty: int = 0
    centre: float = 0.0
    scale: float = 1.0
    levels: tuple[str, ...] = ()
    outliers: tuple[float, ...] = ()
    clock: str = ""
    cycles: tuple[str, ...] = ()
    reason: str = ""

    @property
    def width(self) -> int:
        return 0

    @property
    def label_features(self) -> range:
        """The features that stand for a category's level, or for a text's words."""
        return range(self.features[0], self.features[-1] + 1)

    @property
    def lists_values(self) -> bool:
        """Whether a model's file holds labels or values of the column, beyond its range and its quantiles."""
        return bool(self.levels or self.outliers)

    def encode(self, series: pl.Series) -> Encoded:
        return Encoded(np.zeros((len(series), 0)), np.zeros(len(series), bool))

    def values_of(self, features: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, " rows"]:
        """Decode features into approximate numbers, or into seconds for a date."""
        return self.centre + self.scale * features[:, 0]

    def summary(self) -> str:
        return f"{self.kind}: {self.reason}"

    def describe(self) -> str:
        """Return one line on how the column is used, which is safe to print."""
        return self.summary() + (f"; {counted(self.n_empty, 'empty cell')}" if self.n_empty else "")


@dataclass(frozen=True)
class LeftOut(ColumnEncoder):
    name: str
    reason: str
    features: tuple[int, ...] = ()
    kind: Literal["left out"] = "left out"
    # For a constant column: its label, its number, or its time in seconds. Files before format 4 do not store it.
    value: str | float | None = None

    @property
    def lists_values(self) -> bool:
        return self.value is not None
