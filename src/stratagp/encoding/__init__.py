"""Converts frames to the matrices that a model sees. Nothing here imports JAX."""

from stratagp.encoding.columns import ColumnEncoder
from stratagp.encoding.frames import as_frame
from stratagp.encoding.inputs import InputEncoder
from stratagp.encoding.leaks import find_leaks
from stratagp.encoding.tasks import as_classes, infer_task

__all__ = ["ColumnEncoder", "InputEncoder", "as_classes", "as_frame", "find_leaks", "infer_task"]
