"""The tables in a folder, and the columns that its sub-folders' names give them."""

import re
from pathlib import Path
from urllib.parse import unquote

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".parquet", ".pq", ".feather", ".arrow", ".jsonl", ".ndjson")
# Their files still hold the rows that a log says were deleted or replaced.
_LOGGED_TABLES = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def table_files(folder: Path) -> list[Path]:
    """At any depth, in order of name. Hidden files and markers such as _SUCCESS are no tables."""
    paths = sorted(folder.rglob("*"))
    around = [parent / log for parent in folder.resolve().parents for log in ("_delta_log", ".hoodie")]
    for path in paths + [log for log in around if log.exists()]:
        for log, kind in _LOGGED_TABLES.items():
            if path.match(log):
                raise InputError(
                    f"{quoted(path, 300)} marks {kind} table, whose files may hold deleted rows. "
                    "Export its current rows as plain Parquet."
                )
    files = [
        path
        for path in paths
        if path.is_file()
        and re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower()).endswith(_SUFFIXES)
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"The folder {quoted(folder, 300)} has no file that ends in {', '.join(_SUFFIXES)}.")
    return files


def partition_values(file: Path) -> dict[str, str | None]:
    """The cells that folders such as year=2020 stand for, as Hive, Spark and Arrow write them."""
    pairs = (part.partition("=") for part in file.parts[:-1])
    return {
        unquote(name): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
