"""Days that recur by the calendar, such as the last day of each quarter or the first Monday of each month.

All of it is arithmetic on days since 1970, without branches, so that an export can record it.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from annotated_types import Interval
from jaxtyping import Bool

from stratagp.common.shapes import Column

DAY = 86_400.0  # in seconds
EVERY_DAY, WORKING_DAYS, EVERY_MONTH = tuple(range(7)), tuple(range(5)), tuple(range(1, 13))
_WEEKDAY_NAMES = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_FIRST_MONDAY = 4  # 5 January 1970


def _month_start(months: Column) -> Column:
    """Return the first day of a month, which is given by its number of months after March of the year 0."""
    # A year that starts in March ends with any leap day, and each five of its months have 153 days.
    years, rest = np.floor(months / 12), months % 12
    leap_days = np.floor(years / 4) - np.floor(years / 100) + np.floor(years / 400)
    return 365 * years + leap_days + np.floor((153 * rest + 2) / 5) - 719_468


class Calendar(NamedTuple):
    """Days since 1970, each with its month."""

    day: Column
    month: Column  # from 1 to 12
    month_start: Column
    month_end: Column

    @classmethod
    def of(cls, seconds: Column) -> Self:
        day = np.floor(seconds / DAY)
        # Months of average length are off by one at most.
        months = np.floor((day + 719_468) / (365.2425 / 12))
        months = months + np.where(day >= _month_start(months + 1), 1.0, np.where(day < _month_start(months), -1.0, 0))
        return cls(day, (months + 2) % 12 + 1, _month_start(months), _month_start(months + 1) - 1)

    @property
    def weekday(self) -> Column:
        """The day of the week, from 0 for Monday to 6 for Sunday."""
        return (self.day - _FIRST_MONDAY) % 7

    @property
    def place_in_month(self) -> Column:
        """The day's position in its month, from -1 on the first day to 1 on the last."""
        return 2 * (self.day - self.month_start) / (self.month_end - self.month_start) - 1


@dataclass(frozen=True)
class CalendarDays:
    """In each of `months`, the days numbered from `first` to `last` among those that fall on `weekdays`.

    The first such day of a month is number 1, and the last is number -1.
    """

    first: Annotated[int, Interval(ge=-31, le=31)]
    last: Annotated[int, Interval(ge=-31, le=31)]
    weekdays: tuple[Annotated[int, Interval(ge=0, le=6)], ...] = EVERY_DAY
    months: tuple[Annotated[int, Interval(ge=1, le=12)], ...] = EVERY_MONTH

    def includes(self, days: Calendar) -> Bool[np.ndarray, " rows"]:
        """Return whether each day is one of these."""

        def count_up_to(day: Column) -> Column:
            return sum((np.floor((day - _FIRST_MONDAY - weekday) / 7) for weekday in self.weekdays), 0 * day)

        if self.first > 0:
            number = count_up_to(days.day) - count_up_to(days.month_start - 1)
        else:
            number = count_up_to(days.day - 1) - count_up_to(days.month_end)
        is_counted = np.isin(days.weekday, self.weekdays) & np.isin(days.month, self.months)
        return is_counted & (number >= self.first) & (number <= self.last)

    def __str__(self) -> str:
        names = {EVERY_DAY: "day", WORKING_DAYS: "working day"}
        noun = names.get(self.weekdays) or " or ".join(_WEEKDAY_NAMES[weekday] for weekday in self.weekdays)
        low, high = sorted([abs(self.first), abs(self.last)])
        if low == 1:
            days = f"the {'first' if self.first > 0 else 'last'} {noun if high == 1 else f'{high} {noun}s'}"
        else:
            days = f"{noun} {low}" + f" to {high}" * (low < high) + " from the end" * (self.first < 0)
        numbers = f"month{'s' * (len(self.months) > 1)} {', '.join(map(str, self.months))}"
        return f"{days} of {'each month' if self.months == EVERY_MONTH else numbers}"
