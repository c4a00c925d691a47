"""Finding the table files in a folder, and the partition columns in the names of its subfolders."""

import re
from pathlib import Path
from urllib.parse import unquote

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".parquet", ".pq", ".feather", ".arrow", ".jsonl", ".ndjson")
# The marks of table formats with a transaction log, whose data files may still hold deleted or replaced rows.
_LOGGED_TABLES = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def table_files(folder: Path) -> list[Path]:
    """List the table files at any depth, sorted by name, without hidden files and markers such as _SUCCESS."""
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
    """Return the column values that folder names such as year=2020 encode, as Hive, Spark and Arrow write them."""
    pairs = (part.partition("=") for part in file.parts[:-1])
    return {
        unquote(name): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
