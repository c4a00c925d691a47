"""All information about individual training rows.

Only an estimator refers to it, so that a model or a prediction that is shared cannot reveal those rows.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stratagp.common.stored_values import Contents
from stratagp.core.batch import Batch
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.held_out import HeldOut
from stratagp.fitted.model import FittedModel
from stratagp.fitted.row_marks import RowMarks


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The contents of a rows file, and where they came from. With no arguments, it holds no rows."""

    coreset: Coreset | None = None
    marks: RowMarks = field(default_factory=RowMarks.unknown)
    held_out: HeldOut | None = None
    # The fields below are not stored in a rows file.
    fingerprint: str | None = None  # The fingerprint of the file that the model was loaded from.
    ancestors: tuple[str, ...] = ()  # The fingerprints of the models that this one was updated from.
    unread: tuple[str, ...] = ()  # The ancestors whose rows were not read. A save must not overwrite their rows files.
    problem: str = ""  # Why the model's rows file could not be used.

    def __bool__(self) -> bool:
        return self.coreset is not None or len(self.marks.smallest) > 0

    def dropped(self) -> "TrainingRows":
        """Return a copy without any rows.

        The models that this one was updated from are marked as `unread`, so that saving the copy does not overwrite
        the training rows in their MODEL.rows files.
        """
        return replace(self, coreset=None, marks=RowMarks.unknown(), held_out=None, unread=self.ancestors)

    def to_dict(self) -> Contents:
        """Convert the stored fields to values that a file can hold."""
        return {
            "coreset": self.coreset and self.coreset.to_dict(),
            "row_marks": self.marks.smallest,
            "held_out": self.held_out and vars(self.held_out),
        }

    @classmethod
    def from_dict(cls, stored: Contents, names: tuple[str, ...]) -> "TrainingRows":
        """Rebuild the rows from the result of `to_dict`, for a model whose input columns have these names."""
        return cls(
            stored["coreset"] and Coreset.from_dict(stored["coreset"], names),
            RowMarks(stored["row_marks"]),
            stored["held_out"] and HeldOut(**stored["held_out"]),
        )


class Fit(NamedTuple):
    """The result of a fit or an update."""

    model: FittedModel
    rows: TrainingRows
    # The encoded rows that training used. A sparse model needs them to summarise the rows that are not kept.
    encoded: Batch | None = None
