"""Reading the decompressed size that a Parquet or Feather file declares, which Polars does not expose."""

import io
import re
from collections.abc import Iterator
from typing import IO

# Arrow puts the length of each compressed buffer before its LZ4 or zstd frame.
_FRAME = re.compile(rb"\0\0(?:\x04\x22\x4d\x18|\x28\xb5\x2f\xfd)")


def feather_bytes(file: IO[bytes]) -> int:
    """Add up the decompressed lengths of all compressed buffers in a Feather file."""
    total, held = 0, b""
    while block := file.read(1 << 22):
        held = held[-8:] + block
        starts = (found.start() - 6 for found in _FRAME.finditer(held))
        total += sum(int.from_bytes(held[start : start + 8], "little") for start in starts if start % 8 == 0)
    return total


def parquet_group_bytes(file: IO[bytes]) -> list[int]:
    """Estimate each row group's decompressed size from a Parquet file's footer.

    Each item of a list counts for 8 more bytes, because repeated items take almost no room in the file.
    """
    file.seek(-8, io.SEEK_END)
    length = int.from_bytes(file.read(4), "little")
    file.seek(-8 - length, io.SEEK_END)
    # The indices are the field numbers in parquet.thrift.
    return [
        sum(chunk[3][6] + 8 * max(0, chunk[3][5] - group[3]) for chunk in group[1])
        for group in _struct(iter(file.read(length)))[4]
    ]


def _varint(data: Iterator[int]) -> int:
    """Read an integer of variable length."""
    value = shift = 0
    while (byte := next(data)) > 127 and shift < 64:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift


def _struct(data: Iterator[int]) -> dict:
    """Read a record in Thrift's compact protocol, keeping only its integers, lists and nested records."""
    fields, number = {}, 0
    while head := next(data):
        number = number + (head >> 4) if head >> 4 else _varint(data) >> 1
        fields[number] = None if head & 15 < 3 else _value(data, head & 15)
    return fields


def _value(data: Iterator[int], kind: int) -> object:
    """Read one Thrift value of the type `kind`. Types that are not needed are skipped, and give None."""
    if kind in (4, 5, 6):
        return _varint(data) >> 1
    if kind in (9, 10):
        head = next(data)
        return [_value(data, head & 15) for _ in range(_varint(data) if head >> 4 == 15 else head >> 4)]
    if kind == 12:
        return _struct(data)
    for _ in range(_varint(data) if kind == 8 else 8 if kind == 7 else 1):
        next(data)
    return None
