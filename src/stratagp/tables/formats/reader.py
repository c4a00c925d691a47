"""Reading a file of any format as a series of pieces of its table. A file that is read whole is one piece."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from stratagp.tables.formats.columnar import Columnar, read_json_lines
from stratagp.tables.formats.sources import Source
from stratagp.tables.formats.workbooks import read_sheet
from stratagp.tables.grid import Body
from stratagp.tables.limits import MAX_BYTES, MAX_CELLS, check_limit
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import Rules
from stratagp.tables.text.decoding import decoded, whole_records
from stratagp.tables.text.delimited import split_text
from stratagp.tables.text.layout import continue_body, find_body

PIECE_BYTES = 1 << 23
PIECE_CELLS = 1 << 22
MOST_WHOLE_PIECES = 8
# A row costs as much memory as several cells.
_CELLS_PER_LINE = 8


def is_large(source: Source, share: float = 1.0) -> bool:
    """Return whether the file is too large to read whole. `share` scales that limit. A workbook is never large."""
    most_pieces = share * MOST_WHOLE_PIECES
    if (kind := source.format()) in ("Parquet", "Feather"):
        table = Columnar.open(source, kind)
        return table.n_rows * table.width > most_pieces * PIECE_CELLS
    n_bytes = n_lines = 0
    for block in source.blocks() if kind != "workbook" else ():
        n_bytes, n_lines = n_bytes + len(block), n_lines + (block.count(b"\n") or block.count(b"\r"))
        if max(n_bytes / PIECE_BYTES, n_lines * _CELLS_PER_LINE / PIECE_CELLS) > most_pieces:
            return True
    return False


@dataclass(frozen=True)
class Reader:
    """The settings for reading files in pieces."""

    options: ReadOptions
    rules: Rules | None
    optional: list[str]  # The columns of `rules` that a file with no header may leave out.
    fewest_pieces: int | None = None  # None reads the file whole.
    # Called once for each piece. It returns False for a piece that another process reads.
    takes_next: Callable[[], bool] = lambda: True

    def pieces(self, source: Source, notes: list[str]) -> Iterator[Body]:
        """Yield this process's pieces of the file, and append any notes for the user to `notes`."""
        kind = source.format()
        if self.fewest_pieces is None:
            check_limit(source.size, MAX_BYTES, "bytes")
        if kind in ("Parquet", "Feather"):
            yield from self._columnar(Columnar.open(source, kind))
        elif kind != "workbook":
            yield from self._text(source, kind == "JSON Lines", notes)
        elif self.takes_next():
            grid = read_sheet(source, self.options, self.rules, notes)
            yield find_body(grid, self.options, self.rules, self.optional, notes)

    def _columnar(self, table: Columnar) -> Iterator[Body]:
        """Yield the pieces of a Parquet or Feather file."""
        if self.fewest_pieces is None:
            check_limit(table.n_rows * table.width, MAX_CELLS, "cells")
            size = table.n_rows
        else:
            size = min(PIECE_CELLS // max(table.width, 1), -(-table.n_rows // self.fewest_pieces))
        for first in range(0, table.n_rows if table.width else 0, max(size, 1)):
            if self.takes_next():
                yield table.rows(first, max(size, 1))

    def _text(self, source: Source, is_json: bool, notes: list[str]) -> Iterator[Body]:
        """Yield the pieces of a delimited text or JSON Lines file. The first piece sets the layout of the others."""
        first, options, lines_before = None, self.options, 0
        if self.fewest_pieces is None:
            blocks, size = iter([source.content()]), 2 * MAX_BYTES
        else:
            share = source.size // self.fewest_pieces if self.fewest_pieces > 1 else PIECE_BYTES
            size = min(PIECE_BYTES, max(share, 1 << 12))
            blocks = source.blocks(size // 4)
        for text, continues in whole_records(decoded(blocks, options.encoding, notes), size, quotes=not is_json):
            # Every process needs the first piece, for its header.
            if (is_taken := self.takes_next()) or first is None:
                if is_json:
                    body = read_json_lines(text, lines_before, first)
                else:
                    grid = split_text(text.removesuffix("\n"), options, self.rules, notes, lines_before)
                    grid = replace(grid, continues=continues)
                    if first is None:
                        body = find_body(grid, options, self.rules, self.optional, notes)
                        options = replace(options, skip_rows=None, separator=grid.separator)
                    else:
                        body = continue_body(grid, first, options, notes)
                first = first or replace(body, cells=body.cells.clear(), lines=body.lines.clear())
                if is_taken and body.cells.height:
                    yield body
            lines_before += text.count("\n")
