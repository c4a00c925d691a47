"""Reading and writing tables, and encoding their columns. Nothing here imports JAX."""

from stratagp.tables.columns import ColumnInfo
from stratagp.tables.encoder import InputEncoder
from stratagp.tables.frames import as_frame
from stratagp.tables.wording import printable

__all__ = ["ColumnInfo", "InputEncoder", "as_frame", "printable"]
