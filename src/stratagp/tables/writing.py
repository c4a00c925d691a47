"""Writes a table safely: no input file is overwritten, and no cell can act as a formula or a terminal command."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from stratagp.common.atomic_files import atomic_write
from stratagp.common.errors import InputError
from stratagp.common.messages import UNPRINTABLE, printable, quoted
from stratagp.encoding.cells import nameless
from stratagp.tables.grid import FORMULA
from stratagp.tables.workbook_writing import one_sheet, write_workbook

_FORMATS = {"": "csv", ".csv": "csv", ".txt": "csv", ".tsv": "tsv", ".tab": "tsv"}
_FORMATS |= {".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl", ".xlsx": "xlsx"}
_SIGNED_NUMBER = r"^\s*[-+]([0-9.,'\s]*([eE][-+]?[0-9]+)?%?|-+)$"


def check_output(destination: str | os.PathLike[str] | None, *inputs: str | os.PathLike[str] | None) -> None:
    """Refuse, before any work is done, a destination that cannot or must not be written."""
    if destination is None:
        return
    path, shown = Path(destination), quoted(destination, 300)
    try:
        folder = path.resolve().parent
        if path.is_dir():
            raise InputError(f"The output {shown} is a folder. Give the name of a file.")
        if not folder.is_dir():
            raise InputError(f"The folder of the output {shown} does not exist. Create it first.")
        if path.is_file() and any(_is_same_file(path, source) for source in inputs if source is not None):
            raise InputError(f"The output {shown} would overwrite an input. Choose another name.")
        if any(source and Path(source).is_dir() and folder.is_relative_to(Path(source).resolve()) for source in inputs):
            raise InputError(f"The output {shown} is inside the folder of the data. Put it elsewhere.")
        if (path.is_file() or not path.exists()) and not os.access(folder, os.W_OK):
            raise InputError(f"The folder of the output {shown} is not writable.")
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot write {shown}: {printable(str(error))}.") from None


def _is_same_file(path: Path, source: str | os.PathLike[str]) -> bool:
    try:
        # Standard input may be redirected from the very same file.
        status = os.fstat(sys.stdin.fileno()) if str(source) == "-" else Path(source).stat()
    except OSError:
        return False
    return os.path.samestat(path.stat(), status)


def output_format(destination: str | os.PathLike[str] | None) -> str:
    """The format that the suffix names: csv, tsv, xlsx, parquet or jsonl. Any other suffix is refused."""
    suffix = "" if destination is None else Path(destination).suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"Cannot write a table as {quoted(suffix)}. Use .csv, .tsv, .xlsx, .parquet or .jsonl.")
    return _FORMATS[suffix]


def write_tables(frames: Iterable[pl.DataFrame], destination: Path | None, comma: str = ",") -> None:
    """Write frames as one table: to a file in the format that its suffix names, or as CSV to standard output."""
    kind = output_format(destination)
    if destination is None:
        for index, frame in enumerate(frames):
            text = _delimited(frame, comma, escape=True, header=index == 0)
            sys.stdout.flush()
            if hasattr(sys.stdout, "buffer"):
                sys.stdout.buffer.write(text.encode())
            else:
                sys.stdout.write(text)
        sys.stdout.flush()
        return
    if kind == "xlsx":
        write_workbook(one_sheet(frames), destination)
        return
    with atomic_write(destination) as stream:
        if kind == "parquet":
            _write_parquet(frames, stream)
            return
        for index, frame in enumerate(frames):
            separator = "\t" if kind == "tsv" else comma
            text = (
                frame.write_ndjson() if kind == "jsonl" else _delimited(frame, separator, stream.isatty(), index == 0)
            )
            stream.write(text.encode())


def _write_parquet(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    # Write each frame to a temporary file first, since a column's type is known only once every frame has been seen.
    with tempfile.TemporaryDirectory(prefix="stratagp-") as folder:
        parts: list[pl.LazyFrame] = []
        for frame in frames:
            with _writing_in(folder):
                frame.write_parquet(path := Path(folder, f"{len(parts)}.parquet"), compression="lz4")
            parts.append(pl.scan_parquet(path, glob=False))
        with _writing_in(folder):
            pl.concat(parts, how="vertical_relaxed", parallel=False).sink_parquet(whole := Path(folder, "all.parquet"))
        with whole.open("rb") as file:
            shutil.copyfileobj(file, stream)


@contextmanager
def _writing_in(folder: str) -> Iterator[None]:
    """Within the block, turn the error that Polars raises for a full disk into an `InputError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(
            f"Cannot write Parquet by way of {quoted(Path(folder).parent, 300)}: {printable(str(error)[:200])}. "
            "If the disk is full, make room or set TMPDIR."
        ) from None


def _delimited(frame: pl.DataFrame, separator: str, escape: bool, header: bool) -> str:
    # The header is written as a row, because two names may become equal once they are made safe.
    titles = _inert(pl.Series(frame.columns, dtype=pl.String), escape).to_frame().transpose()
    body = pl.DataFrame({str(place): _inert(nameless(column), escape) for place, column in enumerate(frame)})
    parts = (titles, body) if header else (body,)
    return "".join(part.write_csv(include_header=False, separator=separator) for part in parts)


def _inert(column: pl.Series, escape: bool) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return column
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        column = pl.Series([None if cell is None else str(cell) for cell in column.to_list()], dtype=pl.String)
    text = column.cast(pl.String)
    formulas = text.str.contains(f"^{FORMULA}") & ~text.str.contains(_SIGNED_NUMBER)
    text = ("'" + text).zip_with(formulas.fill_null(False), text)
    if escape:
        controls = text.str.extract_all(f"[{UNPRINTABLE}]").explode().drop_nulls().unique()
        if spelt := {control: printable(control) for control in controls if control not in "\t\n"}:
            text = text.str.replace_many(spelt)
    return text
