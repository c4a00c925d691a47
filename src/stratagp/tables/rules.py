"""What reading the training file taught, kept so that later files are read the same way."""

from dataclasses import asdict, dataclass
from typing import Any

from stratagp.common.errors import InputError

KINDS = ("number", "boolean", "date", "time", "duration", "text", "category", "unread")


@dataclass(frozen=True)
class ColumnRule:
    """`marks` holds those of "." and "," that the column's numbers were written with."""

    name: str
    kind: str
    decimal: str = ""
    marks: str = ""
    unit: str = ""
    date_order: str = ""


@dataclass(frozen=True)
class Rules:
    """`dialect` is the separator of a text file, or else "workbook" or "parquet"."""

    columns: list[ColumnRule]
    dialect: str
    header: bool
    units: list[str]
    missing: list[str]
    targets: list[str]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Any) -> "Rules":
        try:
            rules = cls(**{**stored, "columns": [ColumnRule(**column) for column in stored["columns"]]})
            texts = [rules.dialect, *rules.units, *rules.missing, *rules.targets]
            texts += [value for column in stored["columns"] for value in column.values()]
        except (TypeError, KeyError) as error:
            raise InputError(f"The stored rules for reading files are damaged: {error}.") from None
        if not (
            all(isinstance(text, str) for text in texts)
            and len(set(rules.names)) == len(rules.columns) > 0
            and all(c.kind in KINDS and c.decimal in ("", ".", ",") for c in rules.columns)
            and all(c.date_order in ("", "dmy", "mdy", "ymd") for c in rules.columns)
        ):
            raise InputError("The stored rules for reading files are damaged: a value is not valid.")
        return rules
