"""What a deep GP keeps of its rows for updates: a bounded number of them, and a summary of the rest."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.stored_values import Contents
from stratagp.encoding.stored_rows import from_stored, to_stored
from stratagp.objectives import Summary


@dataclass(frozen=True, eq=False)
class Coreset:
    """The summary's anchors are the first of the kept rows."""

    inputs: pl.DataFrame
    targets: Float[np.ndarray, "kept outputs"]  # in their own units, or class numbers
    noise_std: Float[np.ndarray, "kept outputs"]
    weight: Float[np.ndarray, " kept"]  # the row's own
    stands_for: Float[np.ndarray, " kept"]  # the weight of all rows seen that are nearest to this one
    n_seen: int
    summary: Summary | None
    censoring: Float[np.ndarray, "kept outputs"] | None = None
    groups: list[str] | None = None
    times: Float[np.ndarray, " kept"] | None = None
    fidelity: Float[np.ndarray, " kept"] | None = None
    has_fidelity_words: bool | None = None  # None if the file is too old to say

    @property
    def n_left_out(self) -> int:
        """Of the rows seen, in units of their mean weight."""
        return round(float(self.stands_for.sum() - self.weight.sum()))

    def to_dict(self) -> Contents:
        return vars(self) | {"inputs": to_stored(self.inputs)}

    @classmethod
    def from_dict(cls, stored: Contents, names: tuple[str, ...]) -> "Coreset":
        fields: Contents = stored | {"inputs": from_stored(stored["inputs"], names)}
        if len({len(part) for part in fields.values() if isinstance(part, np.ndarray | list | pl.DataFrame)}) > 1:
            raise ValueError("the coreset's parts have different lengths")
        return cls(**fields)
