"""A process's share of a large file, or of a folder of files, as pieces that are read one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.encoding.values import clock_of, has_zone
from stratagp.tables.formats.reader import Reader
from stratagp.tables.formats.sources import Location, Source
from stratagp.tables.grid import Body
from stratagp.tables.streaming.folders import partition_values, table_files


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of a file, with the reader's notes on them."""

    body: Body
    file: str  # The file's name within the folder, or "" if the source is a single file.
    notes: list[str]


@contextmanager
def errors_naming(file: str) -> Iterator[None]:
    """Put the file's name, if there is one, in front of any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {quoted(file, 300)}: {error}") if file else error from None


@dataclass(frozen=True)
class Pieces:
    """This process's pieces of a file or a folder, in order. It can be iterated more than once."""

    source: Location
    reader: Reader
    processes: ProcessGroup = ALONE

    def __iter__(self) -> Iterator[Piece]:
        root, (rank, n_processes, _), turns = Path(self.source), self.processes, count()
        files = table_files(root) if root.is_dir() else [root]
        by_file = len(files) >= n_processes
        # If processes must share a file, its pieces are made small enough that each process gets some.
        reader = replace(
            self.reader,
            fewest_pieces=1 if by_file else 4 * n_processes,
            takes_next=lambda: by_file or next(turns) % n_processes == rank,
        )
        kinds: dict[str, str] = {}
        formats: set[str] = set()
        for path in files[rank::n_processes] if by_file else files:
            name = str(path.relative_to(root)) if root.is_dir() else ""
            partition = partition_values(path.relative_to(root))
            notes = [f"Took {listed([*map(quoted, partition)])} from the folders' names."] if partition else []
            rules = reader.rules and reader.rules.without(partition)
            with errors_naming(name):
                formats.add((source := Source.of(path)).format())
                if len(formats) > 1 or "workbook" in formats:
                    raise InputError(
                        f"The folder has {' and '.join(sorted(formats))} files. Keep one kind, not workbooks."
                    )
                for body in replace(reader, rules=rules).pieces(source, notes):
                    added = [
                        pl.repeat(value, body.cells.height, dtype=pl.String, eager=True).alias(column)
                        for column, value in partition.items()
                        if column not in body.cells
                    ]
                    cells = like_earlier(body.cells.hstack(added), kinds)
                    yield Piece(replace(body, cells=cells), name, [*dict.fromkeys(notes)])
                    notes.clear()


def like_earlier(cells: pl.DataFrame, kinds: dict[str, str]) -> pl.DataFrame:
    """Check that a piece has the same columns and kinds of value as the earlier ones, and put them in that order.

    `kinds` records each column's kind of value so far, and is updated.
    """
    if odd := sorted(set(kinds or cells.columns) ^ set(cells.columns)):
        raise InputError(f"The parts do not have the same columns: only some have {listed([*map(quoted, odd)])}.")
    for column in cells:
        # Whole numbers in one part and fractions in the next are fine.
        kind = "numbers" if column.dtype.is_numeric() else "lists or records" if column.dtype.is_nested() else "labels"
        kind = "times with a zone" if has_zone(column) else f"plain {clock}s" if (clock := clock_of(column)) else kind
        kind = "" if column.dtype == pl.Null else kind
        kinds[column.name] = earlier = kinds.get(column.name) or kind
        if kind not in ("", earlier):
            raise InputError(
                f"Column {quoted(column.name)} has different types in different parts: {earlier}, and {kind}."
            )
    return pl.DataFrame({name: cells[name] for name in kinds})
