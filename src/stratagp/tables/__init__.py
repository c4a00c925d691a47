"""Reading files into typed frames, and writing frames to files. Nothing here imports JAX."""

from stratagp.tables.options import ReadOptions
from stratagp.tables.reading import Table, read_table
from stratagp.tables.streaming.table_files import Scan, TableFiles
from stratagp.tables.writing import check_output, output_format, write_tables

__all__ = ["ReadOptions", "Scan", "Table", "TableFiles", "check_output", "output_format", "read_table", "write_tables"]
