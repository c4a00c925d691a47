"""Parquet, Feather and JSON Lines, whose columns already have names and types."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import printable
from stratagp.encoding.cells import nameless
from stratagp.encoding.values import has_zone, is_categorical
from stratagp.tables.formats.declared_sizes import feather_bytes, parquet_group_bytes
from stratagp.tables.formats.sources import Source
from stratagp.tables.grid import TYPED, Body
from stratagp.tables.limits import MAX_BYTES, MAX_CELLS, MAX_COLUMNS, check_expansion, check_limit

_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_MOST_DIGITS = 38
_USUAL_EXPANSION = 10
# Repeated values can compress by any ratio, so a file counts as at least this large when its ratio is checked.
_LEAST_STORED = 1 << 19
# Python's `json` writes these words for floats, although JSON has none of them.
_NOT_FINITE = {"NaN": "null", "Infinity": '"inf"', "-Infinity": '"-inf"'}
_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|NaN|-?Infinity')


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Turn the errors that Polars raises for a damaged file within the block into `InputError`."""
    # Polars panics at a time zone such as +05:30, and only this environment variable prevents that.
    was_set = _ANY_ZONE in os.environ
    os.environ.setdefault(_ANY_ZONE, "1")
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"The {kind} file is damaged or cut short: {printable(str(error)[:200])}") from None
    finally:
        if not was_set:
            os.environ.pop(_ANY_ZONE, None)


@dataclass(frozen=True)
class Columnar:
    """An open Parquet or Feather file, from which ranges of rows can be read."""

    kind: str
    scan: pl.LazyFrame
    schema: pl.Schema
    n_rows: int
    stored_bytes: int

    @classmethod
    def open(cls, source: Source, kind: str) -> "Columnar":
        """Read the file's schema and its number of rows, after checking that its declared sizes are within limits."""
        content, stored_bytes = source.seekable(), max(source.size, _LEAST_STORED)
        with _reading(kind), io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            try:
                sizes = parquet_group_bytes(file) if kind == "Parquet" else [feather_bytes(file)]
            except (StopIteration, LookupError, RecursionError, TypeError, ValueError):
                raise OSError("its footer cannot be read.") from None
            check_expansion(sum(sizes), stored_bytes)
            most = max(MAX_BYTES, _USUAL_EXPANSION * stored_bytes)
            check_limit(max(sizes, default=0), most, "bytes in one group of rows once decompressed")
            scan = (pl.scan_parquet if kind == "Parquet" else pl.scan_ipc)(content, glob=False, hive_partitioning=False)
            check_limit(len(schema := scan.collect_schema()), MAX_COLUMNS, "columns")
            return cls(kind, scan, schema, scan.select(pl.len()).collect().item(), stored_bytes)

    @property
    def width(self) -> int:
        return len(self.schema)

    def rows(self, first: int, count: int) -> Body:
        """Read up to `count` rows from row `first`, and note the columns whose types no model can use."""
        # pandas stores its row labels under this name. They are not data.
        names = [name for name in self.schema if not re.fullmatch(r"__index_level_\d+__", name)]
        too_long = {
            name
            for name, dtype in self.schema.items()
            if isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > _MOST_DIGITS
        }
        places = [place for place, name in enumerate(self.schema) if name not in too_long]
        count = min(count, self.n_rows - first)
        unusable = dict.fromkeys(too_long, f"decimals of more than {_MOST_DIGITS} digits")
        with _reading(self.kind):
            read = self.scan.slice(first, count).select(pl.nth(places)).collect()
            cells = {name: _plain(read[name]) if name in read else pl.Series([None] * count) for name in names}
        for name, dtype in self.schema.items():
            # An extension type, such as a pandas period, is stored as an integer that means nothing on its own.
            if isinstance(dtype, pl.BaseExtension) and dtype.ext_storage() != pl.String:
                unusable[name] = f"values of the type {printable(dtype.ext_name())}"
        # Check the text's size now. Cells that share a value share its memory only until the first operation on them.
        n_bytes = sum(map(_text_bytes, cells.values()))
        check_expansion(n_bytes, self.stored_bytes)
        check_limit(n_bytes, MAX_BYTES, "bytes of text")
        return Body(
            pl.DataFrame(cells), pl.int_range(first + 1, first + count + 1, eager=True), TYPED, unusable=unusable
        )


def _plain(column: pl.Series) -> pl.Series:
    """Convert a column to a type that all files of a folder share: no extension type, enum or local time zone."""
    column = nameless(column)
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    if has_zone(column):
        return column.dt.convert_time_zone("UTC")
    return column.cast(pl.Categorical) if column.dtype == pl.Enum else column


def _text_bytes(column: pl.Series) -> int:
    """Return the total bytes of text in a column, including that inside lists and records."""
    if column.dtype == pl.Struct:
        return sum(_text_bytes(nameless(field)) for field in column.struct.unnest())
    if column.dtype.is_nested():
        return _text_bytes(column.explode())
    if column.dtype == pl.Binary:
        return int(column.bin.size().cast(pl.Int64).sum())
    if column.dtype == pl.String or is_categorical(column):
        return int((column.str if column.dtype == pl.String else column.cat).len_bytes().cast(pl.Int64).sum())
    return 0


def read_json_lines(text: str, lines_before: int, first: Body | None) -> Body:
    """Parse a piece of a JSON Lines file. Records may omit keys, so it gets all columns of the `first` piece."""
    lines = (pl.Series([text]).str.split("\n")[0].str.strip_chars() != "").arg_true().cast(pl.Int64) + 1
    if lines.is_empty():
        return Body(pl.DataFrame(), lines, TYPED)
    if any(word in text for word in _NOT_FINITE):
        # Strings are matched too, so that such a word inside one stays as it is.
        text = _STRING_OR_NOT_FINITE.sub(lambda found: _NOT_FINITE.get(found[0], found[0]), text)
    try:
        scan = pl.scan_ndjson(text.encode(), infer_schema_length=None)
        check_limit(width := len(scan.collect_schema()), MAX_COLUMNS, "columns")
        check_limit(width * len(lines), MAX_CELLS, "cells")
        check_expansion(8 * width * len(lines), len(text))
        cells = scan.collect()
    except pl.exceptions.PolarsError as error:
        reason = _first_bad_line(text, lines_before) or printable(str(error)[:200])
        raise InputError(f"The file is JSON, but not a table with one record on each line: {reason}") from None
    absent = [name for name in (first.cells.columns if first else ()) if name not in cells]
    return Body(cells.hstack([pl.Series(name, [None] * cells.height) for name in absent]), lines + lines_before, TYPED)


def _first_bad_line(text: str, lines_before: int) -> str | None:
    """Describe the first line that is not a JSON record, if there is one. Polars' own errors name no line."""
    for number, line in enumerate(text.split("\n"), lines_before + 1):
        try:
            is_record = not line.strip() or isinstance(json.loads(line), dict)
        except (ValueError, RecursionError):
            is_record = False
        if not is_record:
            return f"line {number} is not a valid JSON object. Mend or remove it."
    return None
