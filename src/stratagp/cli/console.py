"""Results go to standard output, and everything else to standard error. Cell text stays text in both."""

import sys
from collections.abc import Sequence

from rich.cells import cell_len

from stratagp.tables import printable


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def show(line: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that are never wrapped or cut, so that other programs can read them too."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), 40) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())
