"""A column of dates, times of day or durations."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from annotated_types import Gt
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.encoding.calendar_days import DAY, Calendar, CalendarDays
from stratagp.encoding.columns import ColumnEncoder, Encoded, LeftOut, RowCount
from stratagp.encoding.number_column import NumberColumn, standardise, with_empty_mark
from stratagp.encoding.values import Clock, as_clock, has_zone, seconds_of

Cycle = Literal["day", "week", "year"]
_PERIODS: dict[Cycle, float] = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
_PHASES = {"day": 24, "week": 7, "year": 12}


@dataclass(frozen=True)
class DateColumn(ColumnEncoder):
    """Encodes a time as a trend, a sine and a cosine for each of `cycles`, and any calendar features.

    Those are an indicator for each of `special_days`, and perhaps the day's position in its month. If training had
    empty cells, a last indicator marks them.
    """

    name: str
    clock: Clock
    centre: float
    scale: Annotated[float, Gt(0)]
    cycles: tuple[Cycle, ...]
    # Whether the training times had a time zone. None in a model of format 1, which did not record it.
    zoned: bool | None = None
    n_empty: RowCount = 0
    features: tuple[int, ...] = ()
    kind: Literal["date"] = "date"
    # The calendar days on which the target differs, as found by `fitting.discover.special_days`.
    special_days: tuple[CalendarDays, ...] = ()
    has_place_in_month: bool = False

    @classmethod
    def fit(cls, series: pl.Series, name: str, clock: Clock) -> "DateColumn | LeftOut":
        series = as_clock(series, name, clock)
        seconds = seconds_of(series)
        if isinstance(trend := NumberColumn.fit(seconds, name), LeftOut):
            return trend
        cycles = _supported_cycles(np.unique(seconds[~np.isnan(seconds)]), clock)
        return cls(name, clock, trend.centre, trend.scale, cycles, has_zone(series), trend.n_empty)

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + len(self.special_days) + self.has_place_in_month + bool(self.n_empty)

    @property
    def periods(self) -> list[float]:
        """The length of each cycle, in the units of the first feature."""
        return [_PERIODS[cycle] / self.scale for cycle in self.cycles]

    def without_calendar(self) -> Self:
        """Return the column with no special days or place in the month. The other features keep their indices."""
        others = self.features[: 1 + 2 * len(self.cycles)] + self.features[-1:] * bool(self.n_empty)
        return replace(self, features=others, special_days=(), has_place_in_month=False)

    def typed(self, series: pl.Series) -> pl.Series:
        """Read the cells as times of the training column's kind, or refuse them."""
        series = as_clock(series, self.name, self.clock)
        if series.count() and self.zoned not in (None, has_zone(series)):
            now, then = ("no", "one") if self.zoned else ("a", "none")
            raise InputError(
                f"The times in column {quoted(self.name)} have {now} time zone, but in training they had {then}, "
                "so they could be hours out. Write them as they were written in training."
            )
        return series

    def encode(self, series: pl.Series) -> Encoded:
        return self.encode_numbers(seconds_of(self.typed(series)))

    def encode_numbers(self, seconds: Float[np.ndarray, " rows"]) -> Encoded:
        parts = [standardise(seconds, self.centre, self.scale)]
        for cycle in self.cycles:
            angle = seconds % _PERIODS[cycle] * (2 * np.pi / _PERIODS[cycle])
            parts += [np.sin(angle), np.cos(angle)]
        if self.special_days or self.has_place_in_month:
            calendar = Calendar.of(seconds)
            parts += [np.where(days.includes(calendar), 1.0, 0.0) for days in self.special_days]
            parts += [calendar.place_in_month] * self.has_place_in_month
        return with_empty_mark(parts, np.isnan(seconds), bool(self.n_empty))

    def summary(self) -> str:
        cycles = [f"time of {cycle}" for cycle in self.cycles + ("month",) * self.has_place_in_month]
        return f"{self.clock}: " + ", ".join(["trend", *cycles, *map(str, self.special_days)])


def _supported_cycles(moments: Float[np.ndarray, " distinct"], clock: Clock) -> tuple[Cycle, ...]:
    """Return the cycles that come round again within the data, and that it samples at several phases."""
    if clock == "duration" or len(moments) < 3:
        return ()
    span = moments[-1] - moments[0]
    if clock == "time":
        return ("day",) if span > _PERIODS["day"] * 0.75 else ()
    # Monthly figures fall on every weekday, but say nothing about the week.
    days_apart = np.diff(moments).min() < _PERIODS["week"]
    return tuple(
        cycle
        for cycle, period in _PERIODS.items()
        if span >= 1.5 * period
        and len(np.unique(moments % period // (period / _PHASES[cycle]))) >= 3
        and (cycle != "week" or days_apart)
    )
