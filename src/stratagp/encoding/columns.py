"""What was learnt about one source column."""

import math
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from stratagp.common.messages import counted, listed, quoted

MAX_ONE_HOT = 20
CODE_WIDTH = 8
CYCLE_SECONDS = {"day": 86_400.0, "week": 604_800.0, "year": 365.2425 * 86_400}


@dataclass(frozen=True)
class ColumnInfo:
    """How a source column becomes `features`, its indices in the encoded matrix.

    A number or a date starts with `(value - centre) / scale`, a date being in seconds. A sine and a
    cosine follow for each of `cycles`, and last an indicator if training had empty cells. A category
    has `levels`, commonest first, with their `counts`; its empty cells are one more level.
    """

    name: str
    kind: Literal["number", "category", "date", "left out"]
    features: tuple[int, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    levels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    n_empty: int = 0
    clock: str = ""
    cycles: tuple[str, ...] = ()
    reason: str = ""

    @property
    def width(self) -> int:
        if self.kind == "left out":
            return 0
        if self.kind != "category":
            return 1 + 2 * len(self.cycles) + bool(self.n_empty)
        count = len(self.levels) + bool(self.n_empty)
        return 1 if count == 2 else count if count <= MAX_ONE_HOT else CODE_WIDTH + 1

    def describe(self) -> str:
        """One line on how the column is used, safe to print."""
        if self.kind == "left out":
            return f"left out: {self.reason}"
        if self.kind == "number":
            text = f"number: mean {self.centre:.6g}, standard deviation {self.scale:.4g}"
        elif self.kind == "date":
            text = f"{self.clock}: " + ", ".join(["trend", *(f"time of {cycle}" for cycle in self.cycles)])
        else:
            examples = listed([quoted(level, 24) for level in self.levels], 3)
            text = f"category: {counted(len(self.levels), 'level')} ({examples})"
        return text + (f"; {counted(self.n_empty, 'empty cell')}" if self.n_empty else "")

    def to_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, stored: Any) -> "ColumnInfo":
        """The inverse of `to_dict`. Raises ValueError for anything that it could not have written."""
        if not isinstance(stored, dict) or set(stored) != {field.name for field in fields(cls)}:
            raise ValueError("a column has the wrong fields")
        values = dict(stored)
        for key, kind in (("features", int), ("counts", int), ("levels", str), ("cycles", str)):
            if not isinstance(values[key], list) or any(type(item) is not kind for item in values[key]):
                raise ValueError(f"a column's {key} are not a list of {kind.__name__}")
            values[key] = tuple(values[key])
        column = cls(**values)
        if not column._is_consistent():
            raise ValueError(f"the rules for column {quoted(column.name)} do not agree with each other")
        return column

    def _is_consistent(self) -> bool:
        return (
            all(isinstance(text, str) for text in (self.name, self.reason))
            and self.kind in ("number", "category", "date", "left out")
            and all(type(x) in (int, float) and math.isfinite(x) for x in (self.centre, self.scale))
            and self.scale > 0
            and type(self.n_empty) is int
            and 0 <= self.n_empty < 2**53
            and all(0 < count < 2**53 for count in self.counts)
            and len(set(self.levels)) == len(self.levels) == len(self.counts)
            and bool(self.levels) == (self.kind == "category")
            and self.clock in (("date", "time", "duration") if self.kind == "date" else ("",))
            and set(self.cycles) <= (set(CYCLE_SECONDS) if self.kind == "date" else set())
            and len(self.features) == self.width
        )
