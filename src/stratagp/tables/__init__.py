"""Reading and writing tables, and encoding their columns. Nothing here imports JAX."""

from stratagp.tables.columns import ColumnInfo
from stratagp.tables.encoder import InputEncoder
from stratagp.tables.frames import as_frame
from stratagp.tables.leaks import find_leaks
from stratagp.tables.options import ReadOptions
from stratagp.tables.reading import Table, read_table
from stratagp.tables.streams import Scan, TableFiles
from stratagp.tables.tasks import as_classes, infer_task
from stratagp.tables.wording import printable
from stratagp.tables.writing import check_output, output_format, write_tables

__all__ = [
    "ColumnInfo",
    "InputEncoder",
    "ReadOptions",
    "Scan",
    "Table",
    "TableFiles",
    "as_classes",
    "as_frame",
    "check_output",
    "find_leaks",
    "infer_task",
    "output_format",
    "printable",
    "read_table",
    "write_tables",
]
