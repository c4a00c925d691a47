"""How the training file was read, which is stored with a model so that later files are read in the same way."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

from stratagp.encoding.validation import Stored

DateOrder = Literal["", "dmy", "mdy", "ymd"]
Kind = Literal["number", "boolean", "date", "time", "duration", "text", "category", "unread"]


@dataclass(frozen=True)
class ColumnRule:
    """How one column's text was parsed."""

    name: str
    kind: Kind
    decimal: Literal["", ".", ","] = ""
    marks: str = ""  # Which of "." and "," occurred in its numbers.
    unit: str = ""
    date_order: DateOrder = ""
    # Spellings such as "na" that usually mark an empty cell, but are labels in this column.
    labels: tuple[str, ...] = ()
    # For a column of percentages, its largest value. Otherwise 2 if any value exceeds 1, and else 1. A later file uses
    # this to tell fractions from percentages.
    largest: float = 1.0


@dataclass(frozen=True)
class Rules(Stored):
    """How a whole file was read. `dialect` is a text file's separator, or else `grid.WORKBOOK` or `grid.TYPED`."""

    columns: list[ColumnRule]
    dialect: str
    header: bool
    units: list[str]
    missing: list[str]
    targets: list[str]

    def __post_init__(self) -> None:
        if not len(set(self.names)) == len(self.columns) > 0:
            raise ValueError("its column names are missing or repeated")

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def without(self, names: Container[str]) -> "Rules":
        """Return the rules without the named columns, unless that would leave none."""
        return replace(self, columns=[column for column in self.columns if column.name not in names] or self.columns)
