"""Reading numbers in flags, and writing them in suggestions, in the style of a table's columns: 2%, 0,5 or 20 °C."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stratagp.cli.options import read_number, read_range
from stratagp.common.errors import InputError
from stratagp.common.messages import factor_and_suffix, quoted
from stratagp.common.names import match_names
from stratagp.encoding.cells import plain_numbers, split_limits
from stratagp.tables import Table
from stratagp.tables.parsing.number_text import read_numbers
from stratagp.tables.rules import Rules

# For a column of percentages, a bare number over this many times its largest value has probably lost its % sign.
_MOST_FRACTION = 5
_SYMBOL = r"[pnµμumcdhkKMG]?(g|[lL]|m|s|M|mol|Pa|bar|V|A|W|J|N|Hz|K|S|P|Da)[²³]?|°?[CF]|°|%"
_WORD = (
    r"(?i:min|sec|h|hr|hour|minute|second|d|day|week|rpm|ppm|ppb|eq|equiv|psi|atm|torr|phr|deg|wt|vol|lb|oz|in|ft)s?"
)
_UNIT = re.compile(rf"(({_SYMBOL}|{_WORD})\.?(/|$))*|.{{0,2}}[$£€¥]")


def is_numeric(text: str) -> bool:
    """Return whether the table reader would take the text for a number, with or without a suffix."""
    return bool(read_numbers(pl.Series([text.strip()])).fits[0])


def is_quantity(text: str) -> bool:
    """Return whether the text is a number, bare or with a unit of measurement. "96 well" and "007" are not."""
    unit = read_numbers(pl.Series([text.strip()])).units[0] or ""
    return is_numeric(text) and bool(_UNIT.fullmatch(unit)) and not re.match(r"0\d", text.strip())


@dataclass
class Spelling:
    """How a table writes its numbers: each column's unit, the decimal mark and the separator."""

    units: dict[str, str] = field(default_factory=dict)
    values: dict[str, np.ndarray] = field(default_factory=dict)  # The values of each numeric column that has any.
    decimal: str = "."
    separator: str = ","

    @classmethod
    def of(cls, table: Table) -> "Spelling":
        """Find how this table writes its numbers."""
        rules, values = Rules.from_dict(table.rules), {}
        numbers = [rule for rule in rules.columns if rule.kind == "number"]
        for rule in numbers:
            if len(cells := plain_numbers(split_limits(table.frame[rule.name].cast(pl.String))[0]).drop_nulls()):
                values[rule.name] = cells.to_numpy()
        decimal = "," if any(rule.decimal == "," for rule in numbers) and rules.dialect == ";" else "."
        return cls({rule.name: rule.unit for rule in numbers}, values, decimal, ";" if rules.dialect == ";" else ",")

    def number(self, name: str, text: str, flag: str, others: str = "") -> float:
        """Parse a flag's number for the column `name`, and raise `InputError` if its unit is wrong or ambiguous.

        `others` lists what else the flag accepts, for the error message. A column that has no values yet adopts the
        flag's unit.
        """
        name, readings = match_names([name], [*self.units]).get(name, name), read_numbers(pl.Series([text.strip()]))
        marks = ",." if self.decimal == "," and "," in text else ".,"
        found = [value for mark in marks if (value := readings.by_decimal[mark][0]) is not None]
        value, unit = read_number(str(found[0]) if found else text, flag, others), readings.units[0]
        if name not in self.values:
            self.units[name] = self.units.get(name) or unit
            return value
        own, largest = self.units[name], np.abs(self.values[name]).max()
        if unit and unit != own:
            held = f"numbers in {quoted(own)}" if own else "numbers with no unit"
            raise InputError(f"{flag} has {quoted(text)}, but {quoted(name)} holds {held}. Use the same unit.")
        if own == "%" and not unit and (abs(value) > _MOST_FRACTION * largest > 0 or abs(value) > 1 >= largest):
            raise InputError(
                f"{quoted(name)} holds percentages of up to {100 * largest:g}%, so the {text} of {flag} would mean "
                f"{100 * value:g}%. Write it with its sign, as {text}% or {100 * value:g}%."
            )
        return value

    def ends(self, name: str, text: str, flag: str) -> tuple[float | None, float | None]:
        """Parse a flag's LOW:HIGH for the column `name`, with None for an open side."""
        return read_range(text, flag, lambda end: self.number(name, end, flag))

    def spelt(self, name: str, cells: pl.Series) -> pl.Series:
        """Format numbers as text if the column has a unit or a decimal comma, and otherwise leave them as they are."""
        unit = self.units.get(name, "")
        if not cells.dtype.is_numeric() or not (unit or self.decimal == ","):
            return cells
        factor, suffix = factor_and_suffix(unit)
        texts = [None if x is None else f"{factor * x:.12g}".replace(".", self.decimal) + suffix for x in cells]
        return pl.Series(cells.name, texts, pl.String)
