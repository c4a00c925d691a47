"""Reading a Parquet file, whose columns already have names and types."""

import io

import polars as pl

from stratagp.core.errors import InputError
from stratagp.tables.grid import Body
from stratagp.tables.limits import MAX_CELLS, MAX_COLUMNS, check_limit
from stratagp.tables.wording import printable


def read_parquet(data: bytes) -> Body:
    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        width = len(scan.collect_schema())
        check_limit(width, MAX_COLUMNS, "columns")
        check_limit(width * scan.select(pl.len()).collect().item(), MAX_CELLS, "cells")
        # pandas stores its row labels under this name. They are not data.
        cells = scan.select(pl.exclude(r"^__index_level_\d+__$")).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"The Parquet file is damaged or cut short: {printable(str(error)[:200])}") from None
    if cells.is_empty():
        raise InputError("The file has no data rows.")
    return Body(cells, pl.int_range(1, cells.height + 1, eager=True), "parquet")
