"""Decoding bytes to text, and cutting text into pieces that hold whole records."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.tables.limits import MAX_CELL_CHARACTERS, check_limit

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MOST_RECORD_CHARACTERS = 1 << 27
_NOT_TEXT = (
    "The file is not a workbook, Parquet, or text in UTF-8, UTF-16 or Windows-1252. "
    "If it is text, name its encoding with --encoding, such as utf-16-le or shift-jis."
)


def _decode(data: bytes, encoding: str | None, notes: list[str]) -> str:
    """Decode bytes in the given encoding, or else in the first of the usual ones that is valid."""
    if encoding is not None:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"The file is not {quoted(encoding)} text ({error}). Check --encoding.") from None
    # Tables are not prose, so these settings take the first valid encoding, however messy the text looks.
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=float("inf"), cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(_NOT_TEXT)
    if match.encoding == "cp1252":
        notes.append("Read the text as Windows-1252. If letters look wrong, give --encoding.")
    return str(match)


def _whole_characters(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut the bytes into parts that split no character. Each part starts with the file's byte-order mark, if any."""
    mark, held = b"", b""
    for index, (block, following) in enumerate(pairwise(chain(blocks, [b""]))):
        held += block
        ends = (end for end in range(len(held) // 4 * 4, 0, -4) if held[end - 2 : end].isascii())
        if end := next(ends, 0) if following else len(held):
            yield mark + held[:end]
        mark, held = mark if index else identify_sig_or_bom(block)[1], held[end:]
        check_limit(len(held), _MOST_RECORD_CHARACTERS, "bytes in one line")


def decoded(blocks: Iterable[bytes], encoding: str | None, notes: list[str]) -> Iterator[str]:
    """Yield the decoded text, with all line endings as newlines, and without a byte-order mark or NUL bytes."""
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for index, data in enumerate(_whole_characters(blocks)):
        text = _decode(data, encoding, notes)
        if not index and (
            len(re.findall("[\x01-\x06\x0e-\x19]", text[:4096])) > 8
            or "\0" in text[:2] + text[:200].partition("\n")[0].rstrip("\0")
        ):
            raise InputError(_NOT_TEXT)
        yield line_ends.decode(text.lstrip("\ufeff").rstrip("\x1a").replace("\0", ""))


def whole_records(texts: Iterable[str], size: int, quotes: bool) -> Iterator[tuple[str, bool]]:
    """Yield pieces of about `size` characters that end between records, each with whether more pieces follow.

    With `quotes`, a quoted cell may span lines.
    """
    ready, held = "", ""
    for text in texts:
        held += text
        # A short last piece joins the one before it, since totals and footnotes are recognised from the rows above
        # them.
        if len(held) >= size and (end := _last_record_end(held) if quotes else held.rfind("\n") + 1):
            if ready:
                yield ready, True
            ready, held = held[:end], held[end:]
        if len(held) > size:
            check_limit(len(held) - held.rfind("\n"), _MOST_RECORD_CHARACTERS, "characters in one line")
    yield ready + held, False


def _last_record_end(text: str) -> int:
    """Return the position just after the last line ending that is outside quotes, or 0 if there is none."""
    last = end = text.rfind("\n") + 1
    quotes = text.count('"', 0, end)
    while quotes % 2 and end:
        before = text.rfind("\n", 0, end - 1) + 1
        quotes, end = quotes - text.count('"', before, end), before
        if last - end > 4 * MAX_CELL_CHARACTERS:
            # No cell is this long, so the unmatched quote must be a literal character, such as an inch mark.
            return last
    return end
