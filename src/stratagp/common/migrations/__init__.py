"""Migrations of a file's contents from each format version to the next. docs/model-file.md lists the differences."""

from stratagp.common.migrations.version_2 import checkpoint_1_to_2, model_1_to_2
from stratagp.common.migrations.version_3 import checkpoint_2_to_3, model_2_to_3
from stratagp.common.migrations.version_4 import checkpoint_3_to_4, model_3_to_4, rows_1_to_2

__all__ = [
    "checkpoint_1_to_2",
    "checkpoint_2_to_3",
    "checkpoint_3_to_4",
    "model_1_to_2",
    "model_2_to_3",
    "model_3_to_4",
    "rows_1_to_2",
]
