"""Parses dates and times in ISO 8601 format, which is unambiguous."""

import polars as pl

ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:|$)"
ISO_TIME = r"^[0-9]{1,2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?$"
ZONE = r"(?i):[0-9.,]+ ?([ap]m ?)?(z|utc|gmt|[-+][0-9:]+)$"
_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")


def iso_datetimes(text: pl.Series) -> pl.Series:
    """Parse ISO dates into naive datetimes, converted to UTC if the text has an offset. Other text becomes null."""
    cell = pl.first().str.replace(r"([0-9])T([0-9])", "${1} ${2}").str.replace(r" ?(Z|UTC|GMT)$", "")
    naive = [cell.str.to_datetime(form, time_unit="us", strict=False) for form in _FORMATS]
    aware = [
        cell.str.to_datetime(form + "%#z", time_unit="us", strict=False).dt.replace_time_zone(None)
        for form in _FORMATS[1:]
    ]
    # The parser alone would read 03-04-20 as a day in the year 3.
    parsed = pl.when(pl.first().str.contains(ISO_DATE)).then(pl.coalesce(naive + aware))
    return text.to_frame().select(parsed).to_series().alias(text.name)
