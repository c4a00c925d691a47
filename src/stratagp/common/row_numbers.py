"""How messages name rows: by their line in the file that a command is working on, or else by their position."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from stratagp.common.messages import listed

_SOURCE: ContextVar[tuple[str, Sequence[Any]] | None] = ContextVar("source", default=None)


@contextmanager
def counting_by(word: str, lines: Any) -> Iterator[None]:
    """Inside the block, messages call row i by this word and `lines[i]`, as in "line 7"."""
    token = _SOURCE.set((word.lower(), lines))
    try:
        yield
    finally:
        _SOURCE.reset(token)


def named_rows(rows: Iterable[Any]) -> str:
    """Name rows from their positions, as "rows 3, 4 (counting from 1)", or as "lines 5, 6" within `counting_by`."""
    rows, source = [*map(int, rows)], _SOURCE.get()
    plural = "s" * (len(rows) > 1)
    if source is None or max(rows) >= len(source[1]):
        return f"row{plural} {listed([str(row + 1) for row in rows])} (counting from 1)"
    word, lines = source
    return f"{word}{plural} {listed([str(lines[row]) for row in rows])}"


def named_row(*rows: Any) -> str:
    """Name one or two rows as `named_rows` does, with a capital letter for the start of a sentence."""
    name = named_rows(rows).replace(", ", " and ", len(rows) - 1)
    return name[0].upper() + name[1:]
