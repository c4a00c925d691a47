"""Tables of any size: one that fits in memory is read whole, and a larger one piece by piece."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stratagp.common.background import one_ahead
from stratagp.common.errors import InputError
from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.common.stored_values import Contents
from stratagp.tables.bad_rows import marking_bad_rows
from stratagp.tables.formats.reader import is_large
from stratagp.tables.formats.sources import Location, Source
from stratagp.tables.grid import Body
from stratagp.tables.options import ReadOptions
from stratagp.tables.reading import Table, read_table, reader_for, typed_table, whole_body
from stratagp.tables.rules import Rules
from stratagp.tables.streaming.pieces import Pieces, errors_naming
from stratagp.tables.streaming.sampling import sample_rows


@dataclass(frozen=True)
class Scan:
    """The result of one pass through the files. `table` holds every row, or a uniform sample of the `n_rows`."""

    table: Table
    n_rows: int
    n_own_rows: int  # the number of rows in this process's share of the files
    pieces: Pieces | None = None  # None if `table` is all that training needs
    is_extra: pl.Series | None = None  # marks the rows that were added to the sample for their rare labels

    def naming_rows(self) -> AbstractContextManager[None]:
        """Return a context like `Table.naming_rows`. A streamed table's rows are named by position, not by line."""
        return nullcontext() if self.pieces else self.table.naming_rows()

    def frames(self, n_rows: int, seed: int) -> Iterator[pl.DataFrame]:
        """Read the files again, and yield `n_rows` random rows of this process's share, with the column types of
        `table`.
        """
        assert self.pieces is not None
        generator, seen = np.random.default_rng([seed, self.pieces.processes.rank]), 0
        rules = Rules.from_dict(self.table.rules)
        unused = [name for name in self.table.cells.columns if name not in self.table.frame.columns]
        for piece in one_ahead(self.pieces):
            body, before = piece.body, seen
            if (seen := seen + body.cells.height) > self.n_own_rows:
                break
            count = seen * n_rows // self.n_own_rows - before * n_rows // self.n_own_rows
            if count < body.cells.height:
                rows = np.sort(generator.choice(body.cells.height, count, replace=False, shuffle=False))
                body = replace(body, cells=body.cells[rows], lines=body.lines[rows])
            if count:
                with errors_naming(piece.file):
                    yield typed_table(body, self.pieces.reader.options, rules, unused).frame
        if seen != self.n_own_rows:
            raise InputError("The data changed while it was being read. Fit again once it is complete.")


class TableFiles:
    """A table on disk, for `fit`: a file in any format that the command line reads, or a folder of them.

    Args:
        path: a Parquet or text file above about 64 MB, or a folder, is streamed in bounded memory.
        drop: columns to ignore.
        reading: the command line's flags for reading, such as separator=";" or categorical=["zip"].
    """

    def __init__(self, path: Location, *, drop: Sequence[str] = (), **reading: Any) -> None:
        self.path, self.drop, self.options = path, [drop] if isinstance(drop, str) else [*drop], ReadOptions(**reading)

    def _pieces(self, rules: Rules | None, targets: Sequence[str] = (), processes: ProcessGroup = ALONE) -> Pieces:
        return Pieces(self.path, reader_for(self.options, rules, [*targets, *self.drop]), processes)

    def _streams(self, test: Callable[[Source], bool] = is_large) -> bool:
        """Return whether the table is read in pieces.

        A folder always is. A pipe never is, since it cannot be read twice.
        """
        path = Path(self.path)
        return str(self.path) != "-" and (path.is_dir() or (path.is_file() and test(Source(path))))

    def scan(self, targets: Sequence[str] = (), rules: Contents | None = None, processes: ProcessGroup = ALONE) -> Scan:
        if processes.n_processes > 1 and not self._streams(lambda source: source.format() != "workbook"):
            raise InputError("Several processes need a Parquet or text file, or a folder of them, that each can read.")
        if processes.n_processes == 1 and not self._streams():
            table = read_table(self.path, self.options, rules, self.drop, targets=targets)
            return Scan(table, table.frame.height, table.frame.height)
        learnt = None if rules is None else Rules.from_dict(rules)
        pieces = self._pieces(learnt, targets, processes)
        body, n_rows, n_own_rows, is_extra, notes = sample_rows(pieces, targets)
        table = typed_table(body, self.options, learnt, self.drop, targets, notes)
        is_whole = processes.n_processes == 1 and table.frame.height == n_rows
        return Scan(table, n_rows, n_own_rows, None if is_whole else pieces, is_extra)

    def tables(self, rules: Contents | None, marks_bad_rows: bool = False) -> Iterator[Table]:
        """Yield every row, in order. The next table is read while the last is in use.

        With `marks_bad_rows`, a cell that cannot be read is no error. See `Table.skip_reasons`.
        """
        learnt = None if rules is None else Rules.from_dict(rules)

        def table_of(body: Body, notes: list[str]) -> Table:
            def convert(body: Body) -> Table:
                return typed_table(body, self.options, learnt, self.drop, notes=[*notes])

            return marking_bad_rows(body, convert) if marks_bad_rows else convert(body)

        # With the training file's rules, reading in pieces gives the same result. Use it sooner then, since a row's
        # predictions take several times the row's own memory.
        if not self._streams(lambda source: is_large(source, 0.25 if rules else 1)):
            yield table_of(*whole_body(self.path, reader_for(self.options, learnt, self.drop)))
            return
        # With no rules, each piece would draw its own conclusions about decimal marks and dates.
        learnt = learnt or Rules.from_dict(self.scan().table.rules)

        def typed() -> Iterator[Table]:
            for piece in self._pieces(learnt if rules else None):
                with errors_naming(piece.file):
                    yield table_of(piece.body, piece.notes)

        is_empty = True
        for table in one_ahead(typed()):
            is_empty = False
            yield table
        if is_empty:
            raise InputError("There are no data rows.")
