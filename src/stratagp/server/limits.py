"""The limits on the size of one request."""

from stratagp.common.errors import InputError

MOST_JSON_BYTES = 8_000_000
MOST_ROWS = 10_000
MOST_EXPLAINED_ROWS = 1_000  # Explaining one row takes a few hundred predictions.
MOST_FILE_BYTES = 32_000_000  # This applies before and after decompression.
MOST_FILE_ROWS = 100_000
MOST_PREDICTED_CELLS = 4_000_000  # Rows times predicted columns. It matters only with many targets or classes.
MOST_CURVES = 24
MOST_PINS = 8


class TooLarge(InputError):
    """A request is beyond one of the limits."""


def check_rows(n_rows: int, most_rows: int, n_added_columns: int) -> None:
    """Refuse more than `most_rows` rows, or fewer if each row's answer is very wide."""
    limit = max(min(most_rows, MOST_PREDICTED_CELLS // n_added_columns), 1)
    if n_rows > limit:
        raise TooLarge(f"There are more than {limit:,} rows, which is the limit. Send them in parts.")
