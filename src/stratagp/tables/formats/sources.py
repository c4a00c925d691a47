"""Opening a path or standard input, and detecting its format from its content."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from stratagp.common.errors import InputError
from stratagp.common.messages import printable, quoted
from stratagp.tables.limits import MAX_BYTES, check_expansion, check_limit

Location = str | os.PathLike[str]
_COMPRESSIONS = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY&SY": bz2, rb"\xfd7zXZ\0": lzma}
_FORMATS = {
    rb"PAR1[\0-\x08\x10-\x1f]": "Parquet",
    rb"ARROW1\0": "Feather",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "workbook",
    # A comment or a Markdown fence above the records is an error, which only the reader of JSON can explain.
    rb'(\xef\xbb\xbf)?\s*((//|```).*\n)?\{ *"': "JSON Lines",
}
_UNREAD_FORMATS = {
    rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])': "JSON, but not with one record on each line",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "HTML or XML",
    rb"%PDF": "PDF",
    rb"FEA1\0|\xff\xff\xff\xff": "Feather of version 1, or an Arrow stream",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "a 7z, RAR or tar archive",
}


@dataclass(frozen=True)
class Source:
    """A file's stored bytes. Those of a pipe are held in memory, since a pipe cannot be read twice."""

    stored: Path | bytes

    @classmethod
    def of(cls, location: Location) -> "Source":
        """Open a path, or standard input for "-"."""
        if str(location) != "-" and Path(location).is_file():
            return cls(Path(location))
        try:
            with nullcontext(sys.stdin.buffer) if str(location) == "-" else Path(location).open("rb") as stream:
                return cls(_joined(iter(lambda: stream.read(1 << 22), b""), "bytes"))
        except OSError as error:
            raise InputError(f"Cannot read {quoted(location, 300)}: {error.strerror}.") from None

    @property
    def size(self) -> int:
        return len(self.stored) if isinstance(self.stored, bytes) else self.stored.stat().st_size

    def blocks(self, size: int = 1 << 22) -> Iterator[bytes]:
        """Yield the content in blocks, decompressed if the file is in gzip, bzip2 or xz."""
        try:
            with io.BytesIO(self.stored) if isinstance(self.stored, bytes) else self.stored.open("rb") as file:
                start, total = file.read(10), 0
                file.seek(0)
                stream = next((kind.open(file) for mark, kind in _COMPRESSIONS.items() if re.match(mark, start)), file)
                while block := stream.read(size):
                    check_expansion(total := total + len(block), file.tell())
                    yield block
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.strerror:
                raise InputError(f"Cannot read {quoted(self.stored, 300)}: {error.strerror}.") from None
            raise InputError(f"The compressed file is damaged or cut short: {printable(str(error))}.") from None

    def content(self) -> bytes:
        """Return the whole content, decompressed."""
        return _joined(self.blocks(), "bytes once decompressed")

    def seekable(self) -> Path | bytes:
        """Return something that allows random access: the file's path, or its content if it is compressed or a pipe."""
        start = next(self.blocks(4))
        if isinstance(self.stored, Path):
            with self.stored.open("rb") as file:
                if file.read(4) == start:
                    return self.stored.resolve()
        return self.content()

    def format(self) -> str:
        """Detect the format from the first bytes, and raise `InputError` for one that is known but not supported."""
        start = next(self.blocks(512), b"")
        for mark, name in (_FORMATS | _UNREAD_FORMATS).items():
            if re.match(mark, start):
                if mark in _UNREAD_FORMATS:
                    raise InputError(f"The file is {name}. Unpack it, or save the table as CSV, Parquet or xlsx.")
                return name
        return "text"


def _joined(blocks: Iterator[bytes], what: str) -> bytes:
    """Join blocks of bytes, and raise `InputError` as soon as they exceed the limit for a file."""
    content = io.BytesIO()
    for block in blocks:
        content.write(block)
        check_limit(content.tell(), MAX_BYTES, what)
    return content.getvalue()
