"""The training rows that a deep GP keeps for later updates, in the form in which the user gave them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import InputError
from stratagp.common.stored_values import Contents
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import from_stored, joined, to_stored

if TYPE_CHECKING:
    from stratagp.objectives import Summary

_PER_ROW = ("targets", "noise_std", "censoring", "weight", "stands_for", "has_failed", "groups", "times", "fidelity")


@dataclass(frozen=True, eq=False)
class Coreset:
    """All training rows if there are no more than the estimator's `memory`, and otherwise a weighted sample.

    It includes the rows that the fit left out as outliers, and the simulator runs that failed.
    """

    inputs: pl.DataFrame
    targets: Float[np.ndarray, "kept outputs"]  # In the user's units, or the classes' indices.
    noise_std: Float[np.ndarray, "kept outputs"]
    censoring: Float[np.ndarray, "kept outputs"]
    weight: Float[np.ndarray, " kept"]  # The row's own sample weight.
    stands_for: Float[np.ndarray, " kept"]  # The total weight of the rows that this one represents, itself included.
    has_failed: Bool[np.ndarray, " kept"]
    n_seen: int  # The number of rows with a target from which these were chosen.
    groups: np.ndarray | None = None  # Each row's group, as text.
    times: Float[np.ndarray, " kept"] | None = None
    fidelity: Float[np.ndarray, " kept"] | None = None
    # Whether the fidelities were given as words. None if an old file does not say.
    has_fidelity_words: bool | None = None
    keeps_failures: bool = True  # False for a file of an earlier format, which dropped the failed runs.
    # For a sparse model, a Gaussian summary of the rows that were not kept. Its anchors are the first kept rows.
    summary: "Summary | None" = None

    @classmethod
    def of(cls, data: Dataset, recorded: pl.DataFrame) -> "Coreset":
        """Keep every row of the data, with `recorded` as its inputs. Rows that the fit ignores get weight zero."""
        weight = data.weight * data.counts
        return cls(
            recorded,
            targets=data.targets,
            noise_std=data.noise_std,
            censoring=data.censoring,
            weight=weight,
            stands_for=weight,
            has_failed=data.has_failed,
            n_seen=int(data.used.sum()),
            groups=data.groups,
            times=data.times,
            fidelity=data.fidelity,
            has_fidelity_words=data.has_fidelity_words,
        )

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def has_target(self) -> Bool[np.ndarray, " kept"]:
        return ~np.isnan(self.targets).all(axis=1)

    @property
    def n_left_out(self) -> int:
        """The number of training rows that were not kept."""
        return max(self.n_seen - int(self.has_target.sum()), 0)

    def take(self, rows: Int[np.ndarray, " some"]) -> "Coreset":
        """Select rows by their indices."""
        parts: Any = {name: part[rows] for name in _PER_ROW if (part := getattr(self, name)) is not None}
        return replace(self, inputs=self.inputs[rows], **parts)

    def followed_by(self, other: "Coreset") -> "Coreset":
        """Append the rows of another coreset. Both must have groups, or neither, and so for times and fidelities."""
        parts: Any = {
            name: np.concatenate([part, getattr(other, name)])
            for name in _PER_ROW
            if (part := getattr(self, name)) is not None
        }
        return replace(
            self,
            inputs=joined(self.inputs, other.inputs),
            n_seen=self.n_seen + other.n_seen,
            has_fidelity_words=self.has_fidelity_words or other.has_fidelity_words,
            keeps_failures=True,
            summary=self.summary or other.summary,
            **parts,
        )

    def check_matches(self, new: Dataset) -> None:
        """Raise `InputError` unless the new rows have groups, times and fidelities exactly where these rows do."""
        for argument, name in {"groups": "groups", "time": "times", "fidelity": "fidelity"}.items():
            if (getattr(new, name) is None) != (was_absent := getattr(self, name) is None):
                had = "without" if was_absent else "with"
                raise InputError(f"This model was fitted {had} `{argument}`, so it must be updated {had} it too.")
        if new.fidelity is not None and self.has_fidelity_words not in (None, new.has_fidelity_words):
            kind = "words" if self.has_fidelity_words else "numbers"
            raise InputError(f"This model's fidelities were {kind}, so the new rows' must be too.")

    def as_dataset(self, like: Dataset) -> Dataset:
        """Return a copy of the dataset `like` that holds these rows in place of its own.

        Its other fields stay as they are, such as the targets' names, the classes and any streamed file.
        """
        parts: Any = {name: getattr(self, name) for name in _PER_ROW if name not in ("stands_for", "has_failed")}
        return replace(like, inputs=self.inputs, failed_rows=tuple(np.flatnonzero(self.has_failed).tolist()), **parts)

    def to_dict(self) -> Contents:
        """Convert the coreset to values that a file can hold."""
        groups = None if self.groups is None else self.groups.tolist()
        return vars(self) | {"inputs": to_stored(self.inputs), "groups": groups}

    @classmethod
    def from_dict(cls, stored: Contents, names: tuple[str, ...]) -> "Coreset":
        """Rebuild a coreset from the result of `to_dict`, for a model whose input columns have these names."""
        groups = None if stored["groups"] is None else np.array(stored["groups"], object)
        fields: Contents = stored | {"inputs": from_stored(stored["inputs"], names), "groups": groups}
        if len({len(part) for part in fields.values() if isinstance(part, np.ndarray | pl.DataFrame)}) > 1:
            raise ValueError("the coreset's parts have different lengths")
        return cls(**fields)
