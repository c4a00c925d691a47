"""Helpers for messages: quoting a user's text safely, and writing lists and counts."""

import re
from collections.abc import Sequence

# Control characters, line separators and direction overrides.
UNPRINTABLE = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
# Lone surrogates come from undecodable file names, and cannot be encoded for printing.
_UNPRINTABLE = re.compile(f"[{UNPRINTABLE}\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace each character that a terminal would interpret, and not display, by its escape sequence."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(value: object, limit: int = 60) -> str:
    """Return a name or a cell in quotes, shortened to `limit` characters and safe to print."""
    text = str(value)
    return f"'{printable(text if len(text) <= limit else text[: limit - 3] + '...')}'"


def listed(items: Sequence[str], limit: int = 8) -> str:
    """Join the first `limit` items with commas, and add how many more there are."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def counted(count: int, noun: str) -> str:
    """Return a count with its noun in the right number, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float, sign: str = "") -> str:
    """Write a value with three digits, or from 1,000 up whole and with commas. A `sign` of "+" forces a sign."""
    return f"{value:{sign},.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:{sign}.3g}"


def factor_and_suffix(unit: str) -> tuple[int, str]:
    """Return the factor and the suffix with which to show a number in `unit`. Percentages are stored as fractions."""
    return (100, "%") if unit == "%" else (1, f" {unit}".rstrip())
