"""What reading the training file taught, kept so that later files are read the same way."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

from stratagp.encoding.validation import Stored

DateOrder = Literal["", "dmy", "mdy", "ymd"]
Kind = Literal["number", "boolean", "date", "time", "duration", "text", "category", "unread"]


@dataclass(frozen=True)
class ColumnRule:
    name: str
    kind: Kind
    decimal: Literal["", ".", ","] = ""
    marks: str = ""  # those of "." and "," that its numbers were written with
    unit: str = ""
    date_order: DateOrder = ""
    labels: tuple[str, ...] = ()  # the spellings of an empty cell, such as "na", that are labels here
    largest: float = 1.0  # of percentages, or else 1 or 2. It tells fractions from percentages in a later file


@dataclass(frozen=True)
class Rules(Stored):
    """`dialect` is the separator of a text file, or else `grid.WORKBOOK` or `grid.TYPED`."""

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
        return replace(self, columns=[column for column in self.columns if column.name not in names] or self.columns)
