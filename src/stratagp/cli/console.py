"""Printing for the commands: results go to standard output, and everything else to standard error.

Control characters in a user's text are escaped, so that a terminal never interprets them.
"""

import re
import sys
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from stratagp.common.messages import printable

_MOST_OF_A_KIND = 5


def tell(message: str) -> None:
    """Print a message to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


class FirstOfEachKind:
    """A printer that shows only the first few of a series of similar messages.

    Each piece of a large table causes much the same messages, which differ only in their numbers and quoted text.
    """

    def __init__(self) -> None:
        self.said: set[str] = set()
        self.counts: Counter[str] = Counter()

    def tell(self, message: str) -> None:
        """Print the message, unless it is a repeat or enough similar ones have been printed."""
        kind = re.sub(r"'[^']*'|[\d,]+", "", message)[:30]
        if message not in self.said and self.counts[kind] <= _MOST_OF_A_KIND:
            self.said.add(message)
            self.counts[kind] += 1
            tell(message + " (No more of these are shown.)" * (self.counts[kind] > _MOST_OF_A_KIND))


def show(line: str) -> None:
    """Print a line of results to standard output, escaping any character that its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows in aligned columns. Cells are never wrapped or cut, so that other programs can read them."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), 40) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())
