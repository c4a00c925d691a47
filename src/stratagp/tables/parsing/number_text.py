"""Parsing numbers as people write them: 1,234.5 or 1.234,5, (12) or 12-, $5 or 5 kg or 5%."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from stratagp.encoding.cells import plain_numbers

_LOOKALIKES = dict(zip("０１２３４５６７８９．，－＋％−–’\u00a0\u202f\u2009", "0123456789.,-+%--'   ", strict=True))
_CURRENCY = r"(?:R|US|CA?|AU?|NZ|HK)?\p{Sc}"
_SUFFIX = rf" ?(?:%|{_CURRENCY}|°[CF]?|[kmc]?m|[km]?g|ms|ml|kW|lbs?)| [\p{{L}}°][\p{{L}}/²³.]{{0,11}}"
_DIGITS = r"[-+]?[0-9.,' ]*[0-9][.]?(?:[eE][-+]?[0-9]+)?"
_PARTS = rf"^(?<sign>[-+]?)(?<before>{_CURRENCY} ?)?(?<digits>{_DIGITS})(?<after>{_SUFFIX})?$"


@dataclass(frozen=True)
class NumberReadings:
    """Each cell's unit, and its value under each of the two decimal marks, which is null if it cannot be read so."""

    by_decimal: dict[str, pl.Series]
    units: pl.Series

    @property
    def fits(self) -> pl.Series:
        """Whether each cell is a number under at least one decimal mark."""
        return self.by_decimal["."].is_not_null() | self.by_decimal[","].is_not_null()

    @property
    def doubtful(self) -> pl.Series:
        """Whether each cell's value depends on the decimal mark, as that of 1,234 does."""
        return (self.by_decimal["."] != self.by_decimal[","]).fill_null(False)

    @cached_property
    def decimal(self) -> str:
        """The decimal mark under which more cells are numbers, or "" if no cell distinguishes the two."""
        point, comma = (self.by_decimal[mark].is_not_null() for mark in ".,")
        if point.equals(comma):
            return ""
        return "." if point.sum() >= comma.sum() else ","


def read_numbers(text: pl.Series) -> NumberReadings:
    """Parse each cell under both decimal marks, and split off its unit."""
    plain = plain_numbers(text)
    if plain.null_count() == text.null_count():
        # A column that a program wrote, which is the common case, needs none of the work below.
        grouped = text.str.contains(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$")
        comma = plain_numbers(text.str.replace(".", "", literal=True))
        comma = comma.set((text.str.contains(".", literal=True) & ~grouped).fill_null(False), None)
        return NumberReadings({".": plain, ",": comma}, pl.repeat("", len(text), eager=True))
    cell = pl.first().str.replace_many(_LOOKALIKES).str.replace(r"^\((.*)\)$", "-${1}")
    parts = text.to_frame().select(cell.str.replace(r"^([^-]+)-$", "-${1}").str.extract_groups(_PARTS))
    parts = parts.to_series().struct.unnest()
    digits = parts["sign"] + parts["digits"]
    units = (parts["before"].fill_null("") + parts["after"].fill_null("")).str.strip_chars()
    infinite = plain.set(~plain.is_infinite().fill_null(False), None)
    return NumberReadings({mark: _parse(digits, mark, units).fill_null(infinite) for mark in ".,"}, units)


def _parse(digits: pl.Series, decimal: str, units: pl.Series) -> pl.Series:
    """Parse digits under one decimal mark, with the other as a thousands separator. Percentages become fractions."""
    group = "[,' ]" if decimal == "." else "[.' ]"
    # Groups of three, or the Indian 12,34,567.
    whole = f"[0-9]*|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}}"
    valid = digits.str.contains(f"^[-+]?({whole})([{decimal}][0-9]*)?([eE][-+]?[0-9]+)?$")
    plain = digits.set(~valid.fill_null(False), None).str.replace_all(group, "").str.replace(",", ".")
    values = plain_numbers(plain)
    # Scale percentages in the text, not by division, so that 7.3% is exactly the 0.073 that a workbook stores.
    return plain_numbers(plain + "e-2").fill_null(values / 100).zip_with(units == "%", values)
