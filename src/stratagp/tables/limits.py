"""How large a table may be. Beyond these, a file is refused before it can exhaust the memory."""

from stratagp.common.errors import InputError

MAX_BYTES = 1 << 30
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 131_072  # The csv module's own limit, which can only be changed process-wide.
MAX_CELLS = 250_000_000
MAX_SHEET_CELLS = 50_000_000
_HARMLESS_BYTES = 1 << 24
_MOST_EXPANSION = 250


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"The file has more than {limit:,} {what}, which is the limit. Use a part of it.")


def check_expansion(expanded: int, stored: int) -> None:
    """Real tables shrink some ten times when compressed, so a far higher ratio marks a file made to exhaust memory."""
    if expanded > max(_HARMLESS_BYTES, _MOST_EXPANSION * stored):
        raise InputError(
            f"The file grows more than {_MOST_EXPANSION} times once decompressed, which is the limit. "
            "If it is a real table, save it as uncompressed text."
        )
