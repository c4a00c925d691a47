"""Reading a Parquet file, whose columns already have names and types."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import printable
from stratagp.tables.grid import Body
from stratagp.tables.limits import MAX_CELLS, MAX_COLUMNS, check_limit


@contextmanager
def _scan(source: bytes | Path) -> Iterator[pl.LazyFrame]:
    try:
        scan = pl.scan_parquet(io.BytesIO(source) if isinstance(source, bytes) else source.resolve(), glob=False)
        # pandas stores its row labels under this name. They are not data.
        yield scan.select(pl.exclude(r"^__index_level_\d+__$"))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"The Parquet file is damaged or cut short: {printable(str(error)[:200])}") from None


def parquet_shape(source: bytes | Path) -> tuple[int, int]:
    with _scan(source) as scan:
        width = len(scan.collect_schema())
        check_limit(width, MAX_COLUMNS, "columns")
        return scan.select(pl.len()).collect().item(), width


def read_parquet_rows(source: bytes | Path, first: int, count: int) -> Body:
    with _scan(source) as scan:
        cells = scan.slice(first, count).collect()
    return Body(cells, pl.int_range(first + 1, first + cells.height + 1, eager=True), "parquet")


def read_parquet(data: bytes) -> Body:
    n_rows, width = parquet_shape(data)
    check_limit(n_rows * width, MAX_CELLS, "cells")
    if not n_rows * width:
        raise InputError("The file has no data rows.")
    return read_parquet_rows(data, 0, n_rows)
