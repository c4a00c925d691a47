"""Putting a user's text into messages."""

import re
from collections.abc import Sequence

# Control characters, line separators and direction overrides.
UNPRINTABLE = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
# Lone surrogates come from undecodable file names, and cannot be encoded for printing.
_UNPRINTABLE = re.compile(f"[{UNPRINTABLE}\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out every character that a terminal would obey rather than show."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(value: object, limit: int = 60) -> str:
    """A name or a cell in quotes, shortened and safe to print."""
    text = str(value)
    return f"'{printable(text if len(text) <= limit else text[: limit - 3] + '...')}'"


def listed(items: Sequence[str], limit: int = 8) -> str:
    """The first few items, and a count of the rest."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float, sign: str = "") -> str:
    """Write a value with three digits, or from 1,000 up whole and with commas. A `sign` of "+" forces a sign."""
    return f"{value:{sign},.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:{sign}.3g}"


def factor_and_suffix(unit: str) -> tuple[int, str]:
    """How a number is written in a column's unit. Percentages are held as fractions."""
    return (100, "%") if unit == "%" else (1, f" {unit}".rstrip())
