"""From a path or standard input to bytes, and from bytes to text."""

import gzip
import io
import os
import re
import sys
import zlib
from pathlib import Path
from typing import IO

import charset_normalizer

from stratagp.common.errors import InputError
from stratagp.common.messages import printable, quoted
from stratagp.tables.limits import MAX_BYTES, check_limit

# In order of preference: nearly any bytes are valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_bytes(source: str | os.PathLike[str]) -> bytes:
    """The content of a file, or of standard input for "-", with any gzip undone."""
    try:
        if str(source) == "-":
            data = _read_bounded(sys.stdin.buffer, "bytes")
        else:
            check_limit(Path(source).stat().st_size, MAX_BYTES, "bytes")
            with Path(source).open("rb") as stream:
                data = _read_bounded(stream, "bytes")
    except OSError as error:
        raise InputError(f"Cannot read {quoted(source, 300)}: {error.strerror}.") from None
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return _read_bounded(gzip.GzipFile(fileobj=io.BytesIO(data)), "bytes once decompressed")
    except (OSError, EOFError, zlib.error) as error:
        raise gzip_error(error) from None


def gzip_error(error: Exception) -> InputError:
    return InputError(f"The gzip file is damaged or cut short: {printable(str(error))}.")


def _read_bounded(stream: IO[bytes] | gzip.GzipFile, what: str) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(1 << 22):
        content.write(chunk)
        check_limit(content.tell(), MAX_BYTES, what)
    return content.getvalue()


def decode(data: bytes, encoding: str | None, notes: list[str]) -> str:
    """The text, with "\\n" for every line end, and without a byte-order mark or NUL padding."""
    if encoding is None:
        # Tables are not prose, so no reading is rejected for looking messy.
        matches = charset_normalizer.from_bytes(
            data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
        )
        valid = [name for name in _ENCODINGS if any(name in m.could_be_from_charset for m in matches)]
        if not valid:
            raise InputError(_NOT_TEXT)
        encoding = valid[0]
        if encoding == "cp1252":
            notes.append("Read the text as Windows-1252. If letters look wrong, give --encoding.")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"--encoding {quoted(encoding)} is not known. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        raise InputError(f"The file is not {quoted(encoding)} text ({error}). Check --encoding.") from None
    is_binary = len(re.findall("[\x01-\x06\x0e-\x19]", text[:4096])) > 8
    if is_binary or "\0" in text[:2] + text[:200].partition("\n")[0].rstrip("\0"):
        raise InputError(_NOT_TEXT)
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


_NOT_TEXT = (
    "The file is not a workbook, Parquet, or text in UTF-8, UTF-16 or Windows-1252. "
    "If it is text, name its encoding with --encoding, such as utf-16-le or shift-jis."
)
