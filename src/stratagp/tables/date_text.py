"""Dates and times as people write them, rewritten as ISO text and then parsed."""

import polars as pl

from stratagp.encoding.iso_dates import ISO_DATE, iso_datetimes

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {name[:letters]: f"{number:02}" for number, name in enumerate(_MONTH_NAMES, 1) for letters in (3, 4, 9)}
_MONTH = f"(?<m>{'|'.join(_MONTHS)})\\.?"
_DAY = r"(?<d>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?<y>\d{4}|\d\d)"
_CLOCK = r"(?<H>\d{1,2}):(?<M>\d\d)(?::(?<S>\d\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?"
_TAIL = rf"(?:(?:,? +|t){_CLOCK} ?(?<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
_HEAD = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PLAIN_FORMS = (
    r"(?<y>\d{4})[-/.年](?<m>\d\d?)[-/.月](?<d>\d\d?)日?",
    rf"{_DAY}[-/ ]?{_MONTH}[-/ ,]*{_YEAR}",
    rf"{_MONTH}[- ]{_DAY}[-, ]+{_YEAR}",
    rf"{_MONTH}[- ](?<y>\d{{4}})(?<d>)",
    r"(?<y>[12]\d{3})-(?<m>0[1-9]|1[0-2])(?<d>)",
)
_ORDERED_FORMS = {
    "dmy": rf"(?<d>\d\d?)[-/.](?<m>\d\d?)[-/.]{_YEAR}",
    "mdy": rf"(?<m>\d\d?)[-/.](?<d>\d\d?)[-/.]{_YEAR}",
    "ymd": r"(?<y>\d\d)[-/.](?<m>\d\d?)[-/.](?<d>\d\d?)",
}
_TIME = r"^(?<H>\d{1,6}):(?<M>[0-5]\d)(?::(?<S>[0-5]\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?$"


def look_like_dates(text: pl.Series) -> pl.Series:
    forms = (*_PLAIN_FORMS, _ORDERED_FORMS["dmy"])
    lower = text.str.to_lowercase()
    return pl.DataFrame({form: lower.str.contains(_HEAD + form + _TAIL) for form in forms}).max_horizontal()


def need_an_order(text: pl.Series) -> pl.Series:
    """The cells, like 03/04/2020, that do not show which number is the day."""
    return text.str.to_lowercase().str.contains(_HEAD + _ORDERED_FORMS["dmy"] + _TAIL).fill_null(False)


def read_dates(text: pl.Series, order: str) -> pl.Series:
    """Datetimes, with null for a cell that is not a real date."""
    distinct = text.drop_nulls().unique()
    if distinct.is_empty():
        return text.cast(pl.Null).cast(pl.Datetime("us"))
    parsed = iso_datetimes(distinct) if distinct.str.contains(ISO_DATE).all() else None
    if parsed is None or parsed.has_nulls():
        lower = distinct.str.to_lowercase().str.replace_all(r"\s", " ")
        rewritten = [_as_iso(lower, form).alias(form) for form in (*_PLAIN_FORMS, _ORDERED_FORMS[order])]
        parsed = iso_datetimes(pl.select(pl.coalesce(rewritten)).to_series())
    return text.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype)


def read_clocks(text: pl.Series) -> pl.Series:
    """Hours, minutes and perhaps seconds as a duration, with null for anything else."""
    parts = text.str.to_lowercase().str.replace_all(r"\s", " ").str.extract_groups(_TIME).struct.unnest()
    seconds = pl.col("S").fill_null("0").str.replace(",", ".").cast(pl.Float64, strict=False)
    total = _hour() * 3600 + pl.col("M").cast(pl.Int64, strict=False) * 60 + seconds
    return parts.select((total * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))).to_series()


def _hour() -> pl.Expr:
    hour, half = pl.col("H").cast(pl.Int64, strict=False), pl.col("half")
    return pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm").cast(pl.Int64))


def _as_iso(lower: pl.Series, form: str) -> pl.Series:
    year = pl.col("y")
    # The century that POSIX gives to a two-digit year.
    century = pl.when(year.str.len_chars() == 4).then(pl.lit("")).when(year < "69").then(pl.lit("20"))
    iso = pl.format(
        "{}{}-{}-{} {}:{}:{}{}",
        century.otherwise(pl.lit("19")),
        year,
        pl.col("m").replace(_MONTHS).str.zfill(2),
        pl.col("d").replace("", "1").str.zfill(2),
        _hour().fill_null(0).cast(pl.String).str.zfill(2),
        pl.col("M").fill_null("00"),
        pl.col("S").fill_null("00").str.replace(",", "."),
        pl.col("zone").fill_null("").str.to_uppercase(),
    )
    return lower.str.extract_groups(_HEAD + form + _TAIL).struct.unnest().select(iso).to_series()
