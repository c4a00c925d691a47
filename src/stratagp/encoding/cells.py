"""Interprets the text of cells, in the same way for files and for frames."""

from collections.abc import Sequence

import polars as pl

MISSING = (
    *("", "?", "-", "--", "---", "–", "—", ".", ".."),
    *("na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
)
# Among words these can be real answers, so they mean "empty" only among numbers or dates.
MISSING_AMONG_NUMBERS = ("none", "nil", "missing")
FAILED = "failed"  # written in place of a result, to say that the run gave none
TRUTHS = dict.fromkeys(("yes", "y", "true", "pass", "passed", "ok", "1", "1.0"), True)
TRUTHS |= dict.fromkeys(("no", "n", "false", "fail", FAILED, "0", "0.0"), False)
LIMIT = r"^(?:[<>]=?|[≤≥]) ?"  # the sign before a detection limit
PADDING = " \t\r\n\u00a0\u2009\u202f\u200b\u3000\ufeff"
NO_BREAK_SPACES = "\u00a0\u202f"  # inside a label, these count as ordinary spaces


def nameless(series: pl.Series) -> pl.Series:
    """Rename the series to "values", since Polars would read a name such as "*" or "^x$" as a pattern."""
    return series.alias("values")


def blank_out(text: pl.Series, spellings: Sequence[str] = MISSING + MISSING_AMONG_NUMBERS) -> pl.Series:
    """Strip the padding, and turn the given lower-case spellings into nulls."""
    text = text.str.strip_chars(PADDING)
    return text.set(text.str.to_lowercase().is_in(list(spellings)).fill_null(False), None)


def with_plain_spaces(text: pl.Series) -> pl.Series:
    return text.str.replace_all(f"[{NO_BREAK_SPACES}]", " ")


def plain_numbers(text: pl.Series) -> pl.Series:
    """Parse numbers in plain notation, such as "-1.5e3". Any other text becomes null."""
    return text.cast(pl.Float64, strict=False)


def split_limits(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the text without a leading < or >, and the censoring: -1 for "<0.5", 1 for ">100", and else 0."""
    text = text.str.strip_chars(PADDING)
    above, below = (text.str.contains(sign).fill_null(False).cast(pl.Int8) for sign in (r"^[>≥].*\d", r"^[<≤].*\d"))
    return text.zip_with(above == below, text.str.replace(LIMIT, "")), above - below


def says_failed(series: pl.Series) -> pl.Series:
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return pl.repeat(False, len(series), eager=True)
    return (series.cast(pl.String).str.strip_chars(PADDING).str.to_lowercase() == FAILED).fill_null(False)


def truth_values(text: pl.Series) -> pl.Series:
    lower = text.str.to_lowercase()
    return (lower == "true").set(~lower.is_in(["true", "false"]).fill_null(False), None)


def first_unread(text: pl.Series, values: pl.Series) -> int | None:
    """Return the index of the first cell that has text but could not be parsed, or None."""
    unread = (text.is_not_null() & values.is_null()).arg_true()
    return int(unread[0]) if len(unread) else None


def mostly(text: pl.Series, fits: pl.Series) -> bool:
    """Return whether so many cells fit a type that the others are stray entries, and the column is not just text."""
    fits = fits.fill_null(False)
    good, bad = text.filter(fits), text.filter(~fits).drop_nulls()
    if good.is_empty():
        return False
    if len(good) >= 9 * len(bad):
        return True
    # Codes such as ticket numbers mix digits with many different words, whereas stray entries repeat.
    words = bad.n_unique()
    return words <= 20 and (len(good) >= len(bad) or good.n_unique() > 2 * words)


def as_labels(series: pl.Series) -> pl.Series:
    """Return category labels as normalised text, so that 3, 3.0 and " 3" are one level."""
    if series.dtype.is_float():
        series = series.fill_nan(None)
    text = blank_out(with_plain_spaces(series.cast(pl.String)), ("",))
    return text.str.normalize("NFC").str.replace(r"^(-?[0-9]+)\.0$", "${1}")
