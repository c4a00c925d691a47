"""Limits on the size of a table, so that a file is refused before it can exhaust the memory."""

from stratagp.common.errors import InputError

MAX_BYTES = 1 << 30
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 131_072  # The csv module's own limit, which can only be changed process-wide.
MAX_CELLS = 250_000_000
MAX_SHEET_CELLS = 50_000_000
_HARMLESS_BYTES = 1 << 24
_MOST_EXPANSION = 250


def check_limit(count: int, limit: int, what: str) -> None:
    """Raise `InputError` if the file's count of `what` exceeds the limit."""
    if count > limit:
        raise InputError(f"The file has more than {limit:,} {what}, which is the limit. Use a part of it.")


def check_expansion(expanded: int, stored: int) -> None:
    """Refuse a file that grows enormously when it is decompressed, as a decompression bomb does.

    Real tables grow about tenfold.
    """
    if expanded > max(_HARMLESS_BYTES, _MOST_EXPANSION * stored):
        raise InputError(
            f"The file grows more than {_MOST_EXPANSION} times once decompressed, which is the limit. "
            "If it is a real table, save it as uncompressed text."
        )
