"""Cutting a large file, or a folder of files, into pieces that are read one at a time."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.tables.delimited import split_text
from stratagp.tables.grid import Body
from stratagp.tables.layout import continue_body, find_body
from stratagp.tables.limits import MAX_CELL_CHARACTERS
from stratagp.tables.options import ReadOptions
from stratagp.tables.parquet import parquet_shape, read_parquet_rows
from stratagp.tables.rules import Rules
from stratagp.tables.sources import decode, gzip_error
from stratagp.tables.workbooks import SIGNATURES

PIECE_BYTES = 1 << 23
PIECE_CELLS = 1 << 22
# A file of up to this many pieces is read whole. Gzip shrinks a table about five times.
_MOST_WHOLE_PIECES, _GZIP_RATIO = 8, 5
_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".parquet", ".pq")
_MOST_RECORD_BYTES = 1 << 27
Source = str | os.PathLike[str]


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise InputError(f"Cannot read {quoted(path, 300)}: {error.strerror}.") from None


def _is_parquet(path: Path) -> bool:
    return _start_of(path).startswith(b"PAR1")


def _text_bytes(path: Path) -> int:
    return path.stat().st_size * (_GZIP_RATIO if _start_of(path).startswith(b"\x1f\x8b") else 1)


def can_stream(source: Source) -> bool:
    """Pipes cannot be read twice, and workbooks not in parts."""
    path = Path(source)
    return str(source) != "-" and (path.is_dir() or (path.is_file() and not _start_of(path).startswith(SIGNATURES)))


def should_stream(source: Source) -> bool:
    path = Path(source)
    if not can_stream(source) or path.is_dir():
        return can_stream(source)
    if _is_parquet(path):
        n_rows, width = parquet_shape(path)
        return n_rows * width > _MOST_WHOLE_PIECES * PIECE_CELLS
    return _text_bytes(path) > _MOST_WHOLE_PIECES * PIECE_BYTES


def table_files(source: Source) -> list[Path]:
    """A folder's tables, at any depth, in order of name. Hidden files and markers such as _SUCCESS are no tables."""
    if not (folder := Path(source)).is_dir():
        return [folder]
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    )
    if not files:
        raise InputError(f"The folder {quoted(folder, 300)} has no file that ends in {', '.join(_SUFFIXES)}.")
    if len(set(map(_is_parquet, files))) > 1:
        raise InputError(f"The folder {quoted(folder, 300)} mixes Parquet and text files. Keep one kind in it.")
    return files


def _last_record_end(data: bytes) -> int:
    """Just after the last line end that is outside quotes, or 0 if more data is needed."""
    mark = b"\n" if b"\n" in data else b"\r"
    last = end = data.rfind(mark, 0, len(data) - (mark == b"\r")) + 1
    quotes = data.count(b'"', 0, end)
    while quotes % 2 and end:
        before = data.rfind(mark, 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', before, end), before
        if last - end > 4 * MAX_CELL_CHARACTERS:
            # No cell is that long, so the odd quote is an inch mark.
            return last
    return end


def _chunks(path: Path, size: int, encoding: str | None) -> Iterator[tuple[bytes, str | None, bool]]:
    """Whole records, their encoding, and whether more follow."""
    try:
        with (gzip.open if _start_of(path).startswith(b"\x1f\x8b") else open)(path, "rb") as file:
            data, decoder = file.read(size), None
            if wide := _wide_encoding(data, encoding):
                # Its line ends cannot be found byte by byte.
                decoder, encoding = codecs.getincrementaldecoder(wide)(), "utf_8"
            held = b""
            while data:
                held, data = held + (decoder.decode(data).encode() if decoder else data), file.read(size)
                # A short last piece joins the one before, since totals and footnotes are told from the rows above.
                if end := _last_record_end(held) if len(data) == size else 0 if data else len(held):
                    yield held[:end], encoding, bool(data)
                    held = held[end:]
                if len(held) > _MOST_RECORD_BYTES:
                    raise InputError(f"A line has more than {_MOST_RECORD_BYTES:,} bytes, which is the limit.")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise gzip_error(error) from None
    except UnicodeError as error:
        raise InputError(f"The file is not {wide} text ({error}). Check --encoding.") from None


def _wide_encoding(start: bytes, encoding: str | None) -> str | None:
    if encoding is not None:
        decode(b"", encoding, [])
        return encoding if codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")) else None
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-32" if start.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    return {0: "utf-16-be", 1: "utf-16-le"}.get(start.find(b"\0", 0, 2))


@dataclass(frozen=True)
class Piece:
    body: Body
    file: str  # its name within the folder, or "" if the source is one file
    notes: list[str]


@contextmanager
def errors_naming(file: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {quoted(file, 300)}: {error}") if file else error from None


@dataclass(frozen=True)
class Pieces:
    """A process's share of a source, in order. It can be gone through more than once."""

    source: Source
    options: ReadOptions
    rules: Rules | None = None
    optional: tuple[str, ...] = ()  # the columns of `rules` that a file with no header may leave out
    processes: ProcessGroup = ALONE

    def __iter__(self) -> Iterator[Piece]:
        files, (rank, n_processes, _), turns, columns = table_files(self.source), self.processes, count(), None
        by_file = len(files) >= n_processes
        for path in files[rank::n_processes] if by_file else files:
            name = str(path.relative_to(self.source)) if Path(self.source).is_dir() else ""
            is_own = (by_file or turn % n_processes == rank for turn in turns)
            # Small enough that every process gets some.
            fewest = 1 if by_file else 4 * n_processes
            with errors_naming(name):
                for body, notes in (self._parquet if _is_parquet(path) else self._text)(path, is_own, fewest):
                    columns = columns or body.cells.columns
                    check_same_columns(columns, body.cells.columns)
                    yield Piece(replace(body, cells=body.cells[columns]), name, notes)

    def _parquet(self, path: Path, is_own: Iterator[bool], fewest: int) -> Iterator[tuple[Body, list[str]]]:
        n_rows, width = parquet_shape(path)
        size = max(1, min(PIECE_CELLS // max(width, 1), -(-n_rows // fewest)))
        notes = []
        if any("=" in part for part in path.relative_to(self.source).parts[:-1]):
            notes.append("Folder names such as year=2020 are not read as columns.")
        for first in range(0, n_rows, size):
            if next(is_own):
                yield read_parquet_rows(path, first, size), notes

    def _text(self, path: Path, is_own: Iterator[bool], fewest: int) -> Iterator[tuple[Body, list[str]]]:
        first, options, lines_before = None, self.options, 0
        size = min(PIECE_BYTES, max(_text_bytes(path) // fewest, 1 << 12))
        for data, encoding, continues in _chunks(path, size, options.encoding):
            notes: list[str] = []
            # Every process needs the first piece, for its header.
            if (own := next(is_own)) or first is None:
                text = decode(data, encoding, notes).removesuffix("\n")
                grid = replace(split_text(text, options, self.rules, notes, lines_before), continues=continues)
                if first is None:
                    body = first = find_body(grid, options, self.rules, list(self.optional), notes)
                    options = replace(options, skip_rows=None, separator=grid.separator)
                    first = replace(first, cells=first.cells.clear(), lines=first.lines.clear())
                else:
                    body = continue_body(grid, first, options, notes)
                if own and body.cells.height:
                    yield body, notes
            lines_before += data.count(b"\n") or data.count(b"\r")


def check_same_columns(first: list[str], other: list[str]) -> None:
    if odd := sorted(set(first) ^ set(other)):
        raise InputError(f"The files do not have the same columns: only some have {listed([*map(quoted, odd)])}.")
