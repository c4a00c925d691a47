"""Finding the days of the calendar on which a target differs, such as month ends. See docs/mathematics.md."""

from dataclasses import replace
from itertools import chain, islice

import numpy as np
from scipy.special import gammaincc

from stratagp.common.shapes import Column, Rows
from stratagp.encoding.calendar_days import DAY, EVERY_DAY, EVERY_MONTH, WORKING_DAYS, Calendar, CalendarDays
from stratagp.encoding.date_column import DateColumn

_FEWEST_DAYS, _MOST_DAYS, _MOST_FOUND = 50, 4000, 8
# A rule is accepted if its p-value, times its rarity, is below this. All rules together then err about once in 20.
_LEVEL = 1e-3
_MONTHS = [EVERY_MONTH, *(EVERY_MONTH[start::3] for start in range(3)), *((month,) for month in EVERY_MONTH)]


def _rules_within_a_month() -> tuple[list[CalendarDays], Column]:
    """Return the rules to try, and each one's rarity: how many times less likely it is than "the month's last day"."""
    rarities = {}
    kinds = [(EVERY_DAY, 1, 30), (WORKING_DAYS, 2, 5), *(((weekday,), 4, 4) for weekday in EVERY_DAY)]
    for weekdays, rarity, most in kinds:
        for number in range(1, most + 1):
            spans = [(number, number)] + [(-number, -number)] * (number <= 5)
            for first, last in spans + [(1, number), (-number, -1)] * (number <= most / 2):
                rarities[CalendarDays(first, last, weekdays)] = rarity * min(number, 8)
    return list(rarities), np.array(list(rarities.values()))


def _robust_errors(design: Rows, y: Column) -> Column:
    """Return the errors of a ridge regression in which large errors count less, so that a few cannot bend it."""
    errors = y - np.median(y)
    for _ in range(6):
        weighted = design.T / np.maximum(np.abs(errors) / (np.quantile(np.abs(errors), 0.8) + 1e-12), 1)
        errors = y - design @ np.linalg.solve(weighted @ design + 1e-3 * np.eye(len(weighted)), weighted @ y)
    return errors


def _p_values(errors: Column, in_month: Rows, in_year: Rows) -> Rows:
    """Return, for each rule and set of months, the chance that as many random days rank as high, or as low.

    This is Fisher's method on the errors' ranks, so it holds for any distribution of the errors.
    """
    counts, p_values = in_month @ in_year.T, []
    for signed in (errors, -errors):
        shares_as_high = 1 - np.searchsorted(np.sort(signed), signed) / len(signed)
        p_values.append(gammaincc(np.maximum(counts, 1), (in_month * -np.log(shares_as_high)) @ in_year.T))
    return np.where(counts > 1, np.minimum(*p_values), 1)


def with_special_days(column: DateColumn, seconds: Column, others: Rows, y: Column) -> DateColumn:
    """Add to a date column the days on which y differs by more than a trend, the weekday and other inputs explain.

    Args:
        column: the encoder so far.
        seconds: each row's time, with NaN where it has none.
        others: the features of the other inputs.
        y: one target, with NaN where it is empty.
    """
    rows = ~np.isnan(y + seconds)
    days, places, counts = np.unique(seconds[rows] // DAY, return_inverse=True, return_counts=True)
    if len(days) < _FEWEST_DAYS:
        return column
    cells = chain([y[rows]], others[rows].T, np.abs(others[rows]).T)
    daily = np.transpose([np.bincount(places, each) / counts for each in islice(cells, len(days) // 4)])[-_MOST_DAYS:]
    if not np.ptp(daily[:, 0]):
        return column
    y, days = (daily[:, 0] - np.median(daily[:, 0])) / np.ptp(daily[:, 0]), days[-_MOST_DAYS:]
    calendar, (rules, rarities) = Calendar.of(DAY * days), _rules_within_a_month()
    in_month = np.array([rule.includes(calendar) for rule in rules], float)
    in_year = np.array([np.isin(calendar.month, months) for months in _MONTHS], float)
    rarities = np.outer(rarities, [12 / len(months) for months in _MONTHS])
    lengths = np.array([rule.last - rule.first + 1 for rule in rules])
    # The trend bends at most every two months, so that it cannot follow what happens within one.
    knots = np.linspace(days[0], days[-1], 2 + min(int(np.ptp(days) / 60), len(days) // 12))
    trend = np.maximum(1 - np.abs(days[:, None] - knots) / (knots[1] - knots[0]), 0)
    known = np.c_[trend, calendar.weekday[:, None] == EVERY_DAY, daily[:, 1:]]
    jitter = np.random.default_rng(0).random(len(days))

    while len(column.special_days) < _MOST_FOUND:
        curve = [calendar.place_in_month**power for power in (1, 2, 3) if column.has_place_in_month]
        errors = _robust_errors(
            np.column_stack([known, *curve, *(each.includes(calendar) for each in column.special_days)]), y
        )
        # Without the jitter, equal targets would be ranked by the slight waves of the fitted trend.
        errors += jitter * max(np.median(np.diff(np.unique(y))), 0.5 * np.quantile(np.abs(errors), 0.95))
        # Errors may be autocorrelated, so a run of days is tested as one day. Rules that pass are ranked on all days.
        passes = _p_values(errors, in_month / lengths[:, None], in_year) * rarities < _LEVEL
        scores = np.where(passes, _p_values(errors, in_month, in_year) * rarities, np.inf)
        rule, months = np.unravel_index(scores.argmin(), scores.shape)
        if not passes.any() or (best := replace(rules[rule], months=_MONTHS[months])) in column.special_days:
            break
        # A long run of days may be part of a gradual change through the month.
        is_gradual = column.has_place_in_month or bool(lengths[rule] > 3)
        column = replace(column, special_days=(*column.special_days, best), has_place_in_month=is_gradual)
    return column
