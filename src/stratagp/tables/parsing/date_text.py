"""Parsing dates and times as people write them. The day and the time of day are parsed separately, and added."""

import polars as pl

from stratagp.encoding.iso_dates import ISO_DATE, iso_datetimes

_ORDERS = {"dmy": ("%d-%m-%Y", "%d-%m-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y"), "ymd": ("%y-%m-%d",)}
_DAY_AND_CLOCK = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<day>.*?)"
    r"(?:(?:,? +|t)(?<clock>\d\d?:[\d:.,]+ ?(?:[ap]m)?) ?(?:z|utc|gmt|(?<hours>[-+]\d\d):?(?<minutes>\d\d)?)?)?$"
)
_CLOCK = r"^(?<H>\d{1,6}):(?<M>[0-5]\d)(?::(?<S>[0-5]\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?$"
_ISO_DURATION = r"^p(?:(?<D>\d+)d)?(?:t(?:(?<H>\d+)h)?(?:(?<M>\d+)m)?(?:(?<S>[\d.]+)s)?)?$"


def need_an_order(text: pl.Series) -> pl.Series:
    """Mark the cells, such as 03/04/2020, whose form does not show which number is the day."""
    return text.str.contains(r"^(\p{L}+,? )?\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)($|(,?\s+|[tT])\d\d?:)").fill_null(False)


def look_like_dates(text: pl.Series) -> pl.Series:
    """Mark the cells that have the form of a date, including impossible ones such as 2024-02-30."""
    shaped = need_an_order(text) | text.str.contains(r"^\d{4}[-/.]\d\d?[-/.]\d\d?($|[ T]\d\d?:)")
    return shaped if shaped.all() else shaped | read_dates(text, "dmy").is_not_null()


def _parse_days(day: pl.Series, order: str) -> pl.Series:
    """Parse dates without a time, trying each known format in turn. `order` resolves ambiguous ones."""
    digits = day.str.replace_many({"/": "-", ".": "-", "年": "-", "月": "-", "日": ""})
    ordered = digits.set(~need_an_order(day), None)
    # Require two final digits, because Polars would accept a single digit as a year.
    spelt = day.set(~day.str.contains(r"^[-\w/., ]+\d\d$"), None)
    words = spelt.str.extract_all(r"\p{L}+|\d+").list.eval(
        pl.element().filter(~pl.element().is_in(["st", "nd", "rd", "th"])).replace("sept", "sep")
    )
    named = words.list.join(" ").set((words.list.len() != 3) | ~spelt.str.contains("[a-z]{3}"), None)
    month = words.list.join(" ").set(words.list.len() != 2, None)
    attempts = [
        (digits, "%Y-%m-%d"),
        *((ordered, form) for form in _ORDERS[order]),
        *((named, form) for form in ("%d %B %Y", "%B %d %Y", "%d %B %y", "%B %d %y")),
        ("1 " + month, "%d %B %Y"),
        (day.set(~day.str.contains(r"^[12]\d{3}-\d\d$"), None), "%Y-%m"),
    ]
    days = pl.repeat(None, len(day), dtype=pl.Date, eager=True)
    for cells, form in attempts:
        parsed = cells.str.to_date(form, strict=False)
        year = parsed.dt.year()
        # Correct two habits of Polars: %Y reads "20" as the year 20, and %y reads 69 as 2069 where POSIX has 1969.
        parsed = parsed.set((year < 1000).fill_null(False), None)
        days = days.fill_null(parsed.dt.offset_by("-100y").zip_with(year == 2069, parsed) if "%y" in form else parsed)
    return days


def read_dates(text: pl.Series, order: str) -> pl.Series:
    """Parse cells as datetimes, converted to UTC where they give an offset. An invalid date gives null."""
    if text.str.contains(ISO_DATE).all() and (parsed := iso_datetimes(text)).count() == text.count():
        return parsed
    parts = text.str.to_lowercase().str.replace_all(r"\s", " ").str.extract_groups(_DAY_AND_CLOCK).struct.unnest()
    distinct = parts["day"].drop_nulls().unique()
    days = parts["day"].replace_strict(distinct, _parse_days(distinct, order), default=None, return_dtype=pl.Date)
    clock = read_clocks(parts["clock"].fill_null("0:00").str.strip_chars())
    clock = clock.set((clock.dt.total_days() > 0).fill_null(False), None)
    hours, minutes = pl.col("hours").fill_null("+0"), pl.col("minutes").fill_null("0")
    offset = pl.duration(
        hours=hours.cast(pl.Int64, strict=False), minutes=(hours.str.head(1) + minutes).cast(pl.Int64, strict=False)
    )
    return days.cast(pl.Datetime("us")) + clock - parts.select(offset).to_series()


def read_clocks(text: pl.Series) -> pl.Series:
    """Parse cells such as 13:45, 1:45:30 pm, -30:00:00 or PT5M as durations. Anything else gives null."""
    lower = text.str.to_lowercase().str.replace_all(r"\s", " ")
    # A minus sign is accepted only if there are seconds, since -05:00 is more often a time zone.
    negative = lower.str.contains(r"^[-−](p|.*:.*:)")
    lower = lower.str.slice(1).zip_with(negative, lower)
    days, hours, minutes, seconds = (
        pl.col(part).fill_null("0").str.replace(",", ".").cast(float, strict=False) for part in "DHMS"
    )
    hour = pl.when(pl.col("half").is_null()).then(hours).otherwise(hours % 12 + 12 * (pl.col("half") == "pm"))
    clock = pl.when(pl.col("H").is_not_null()).then(hour * 3600 + minutes * 60 + seconds)
    # Text such as P1D may be a code, so it counts as a duration only if some cell also has a time part, as PT5M does.
    is_iso = pl.coalesce(*"DHMS").is_not_null() & bool(lower.str.contains(r"^p.*t\d").any())
    iso = pl.when(is_iso).then(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    first, second = (
        lower.str.extract_groups(pattern).struct.unnest().select(total).to_series()
        for pattern, total in ((_CLOCK, clock), (_ISO_DURATION, iso))
    )
    micros = first.fill_null(second) * (1e6 - 2e6 * negative.cast(pl.Float64))
    return micros.round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
