"""The control that each input gets on the page: its kind, its range or choices, and where it starts."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.shapes import Rows
from stratagp.encoding import ColumnEncoder
from stratagp.encoding.declared_columns import AngleColumn, SizeColumn
from stratagp.encoding.text_column import TextColumn
from stratagp.fitted import FittedModel
from stratagp.fitted.importance import input_shares
from stratagp.fitted.words import telling_words
from stratagp.tables.rules import Rules

# A number, a label, or None for "unknown". Dates count seconds since 1970, and times and durations count seconds.
Value = float | str | None
Settings = dict[str, Value]
Kind = Literal["number", "list", "text", "date", "datetime", "time", "duration"]

_DAY = 86_400
_MOST_SECONDS = 2e11  # about 6,000 years
_MOST_LISTED_LEVELS, _MOST_SUGGESTED_LEVELS = 100, 1000
MOST_PLOTTED_LEVELS = 12
_FEWEST_STEPS = 50
_CENTRAL_ROWS = 15
_FORECAST_SHARE = 0.25  # A forecast's time slider reaches beyond the training period by this share of its length.
_POINTS_PER_CYCLE, _POINTS_FACTOR_FOR_CYCLES = 4, 3


def _natural_order(level: Value) -> list[float | str]:
    """Sort labels so that "2" comes before "10"."""
    if not isinstance(level, str):
        return [level or 0.0]
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", level.casefold()))]


def in_natural_order(levels: Sequence[Value]) -> list[Value]:
    return sorted(levels, key=_natural_order)


@dataclass(frozen=True)
class Control:
    """How the page shows one input. The page gets these fields as they are."""

    name: str
    kind: Kind
    start: Value
    importance: float = 0.0
    unit: str = ""
    can_be_unknown: bool = True
    levels: Sequence[Value] = ()  # The choices of a list, or the suggestions of a text box.
    plotted_levels: Sequence[Value] = ()
    low: float = 0.0
    high: float = 1.0
    step: float = 1.0
    is_log: bool = False
    periods: Sequence[float] = ()  # The lengths of a date's cycles, in seconds.
    is_utc: bool = False

    @property
    def is_continuous(self) -> bool:
        return self.kind not in ("list", "text")

    @property
    def takes_numbers(self) -> bool:
        return not isinstance(self.start, str)

    def check(self, value: Value) -> None:
        """Refuse a value that this input cannot have."""
        if value is None:
            is_valid = self.can_be_unknown
        elif isinstance(value, str):
            is_valid = not self.takes_numbers
        elif self.kind == "time":
            is_valid = 0 <= value < _DAY
        else:
            is_valid = self.takes_numbers and (self.kind in ("number", "list") or abs(value) < _MOST_SECONDS)
        if not is_valid:
            raise InputError(f"{quoted(self.name)} cannot be {'unknown' if value is None else quoted(value)}.")

    def series(self, values: Sequence[Value]) -> pl.Series:
        """Give the values the type that the column had in training."""
        if not self.takes_numbers:
            return pl.Series(values, dtype=pl.String)
        numbers = pl.Series(values, dtype=pl.Float64)
        if self.kind in ("number", "list"):
            return numbers
        microseconds = (numbers * 1e6).round().cast(pl.Int64)
        if self.kind == "time":
            return (microseconds * 1000).cast(pl.Time)
        if self.kind == "duration":
            return microseconds.cast(pl.Duration("us"))
        return microseconds.cast(pl.Datetime("us", "UTC" if self.is_utc else None))

    def snapped(self, values: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
        """Move each value to the nearest of the slider's steps."""
        stepped = self.low + self.step * np.round((values - self.low) / self.step)
        return np.clip(stepped.round(6 - math.floor(math.log10(self.step))), self.low, self.high)

    def grid(self, count: int, present: Value) -> list[Value]:
        """Return about `count` values at which to plot, in order. The present value is one, if it is in range."""
        if not self.is_continuous:
            return in_natural_order([*{*self.plotted_levels, present} - {None}])
        count *= _POINTS_FACTOR_FOR_CYCLES if self.periods else 1
        anchor = present if isinstance(present, float) and self.low <= present <= self.high else self.low
        spacing = (self.high - self.low) / (count - 1)
        if too_fast := [period for period in self.periods if period < _POINTS_PER_CYCLE * spacing]:
            # A cycle that is shorter than the grid can resolve would look like noise. So all points share the current
            # setting's time of day or of the week.
            stride = math.ceil(spacing / max(too_fast)) * max(too_fast)
            values = np.arange(self.low + (anchor - self.low) % stride, self.high + 1, stride)
        else:
            values = self.snapped((np.geomspace if self.is_log else np.linspace)(self.low, self.high, count))
        return np.union1d(values, [anchor]).tolist()


def round_step(low: float, high: float, is_log: bool = False) -> float:
    """Return the largest power of ten that gives a slider enough steps."""
    return 10.0 ** math.floor(math.log10(low / 10 if is_log else (high - low or 1) / _FEWEST_STEPS))


def _central_rows(rows: Rows) -> Rows:
    """Return the rows nearest to the most central row. The columns' separate medians could lie far from all rows."""
    centre = rows[np.abs(rows - np.median(rows, axis=0)).sum(axis=1).argmin()]
    return rows[np.argsort(np.abs(rows - centre).sum(axis=1), kind="stable")[:_CENTRAL_ROWS]]


def _label_control(column: ColumnEncoder, central: Rows, importance: float) -> Control:
    """Make a list of a few levels, or a text box that suggests the commonest of many."""
    levels = column.levels[:_MOST_SUGGESTED_LEVELS]
    points = column.encode(pl.Series(levels)).features
    start = levels[np.square(points - central.mean(axis=0)).sum(axis=1).argmin()]
    kind: Kind = "list" if len(levels) <= _MOST_LISTED_LEVELS else "text"
    plotted = levels[:MOST_PLOTTED_LEVELS]
    return Control(column.name, kind, start, importance, levels=in_natural_order(levels), plotted_levels=plotted)


def _are_multiples(values: Float[np.ndarray, " values"], step: float) -> np.ndarray:
    return np.abs(values / step - np.round(values / step)) < 1e-4


def _kind_and_step(
    column: ColumnEncoder, ends: Float[np.ndarray, " 2"], values: Float[np.ndarray, " rows"], is_log: bool
) -> tuple[Kind, float]:
    span, step = ends[1] - ends[0], round_step(ends[0], ends[1], is_log)
    if not column.clock:
        # The model's sample of inputs is synthetic, so only its commonest values can show that a column holds integers.
        are_whole = _are_multiples(ends, 1).all() and (span >= 20 or _are_multiples(values, 1).mean() > 0.6)
        return "number", max(step, 1.0) if are_whole and span >= 1 else step
    if column.clock == "date" and span >= _DAY and _are_multiples(ends, _DAY).all():
        return "date", _DAY
    seconds = next((size for size in (_DAY, 3600, 60, 1) if size * _FEWEST_STEPS <= span), step)
    return "datetime" if column.clock == "date" else "time" if column.clock == "time" else "duration", seconds


def _slider_control(
    column: ColumnEncoder, known: Rows, central: Rows, extent: Rows, importance: float, unit: str, forecasts: bool
) -> Control:
    """Make a slider over the training range. All arrays hold only this column's features."""
    values = column.values_of(known)
    if isinstance(column, AngleColumn):
        ends = np.array([0, column.period])
    elif isinstance(column, SizeColumn):
        ends = column.values_of(extent)
    else:
        # The first feature excludes missing-value codes such as -9999, which would squeeze the slider's real range.
        ends = column.centre + column.scale * extent[:, 0]
    is_skewed = ends[1] > 30 * ends[0] and np.median(values) < 0.2 * ends[1]
    is_log = bool(is_skewed and ends[0] > 1e-6 * ends[1] and not column.clock)
    kind, step = _kind_and_step(column, ends, values, is_log)
    ends[1] += forecasts * _FORECAST_SHARE * (ends[1] - ends[0])
    digits = -math.floor(math.log10(step))
    middle = np.sort(column.values_of(central))[len(central) // 2]
    low, high, start = (
        round(round(value / step) * float(step), max(digits, 0)) for value in (*ends.tolist(), float(middle))
    )
    high = min(high, _DAY - step) if kind == "time" else max(high, low + step)
    return Control(
        column.name,
        kind,
        min(max(start, low), high),
        importance,
        unit,
        can_be_unknown=not isinstance(column, SizeColumn),
        low=low,
        high=high,
        step=step,
        is_log=is_log,
        periods=[round(period * column.scale) for period in getattr(column, "periods", ())],
        is_utc=bool(getattr(column, "zoned", False)),
    )


def units_of(fitted: FittedModel) -> dict[str, str]:
    """Return the unit in which the training file wrote each column, such as "kg" or "%"."""
    rules = Rules.from_dict(fitted.reading_rules).columns if fitted.reading_rules else []
    return {rule.name: rule.unit for rule in rules}


def make_controls(fitted: FittedModel) -> list[Control]:
    """Make a control for each input that the model uses, with the most important first."""
    if fitted.known_rows is None:
        # Models of images, and the oldest files, know only each input's mean and standard deviation.
        rows = np.zeros((1, fitted.inputs.width))
        extent, times, shares = np.vstack([rows - 2, rows + 2]), set(), {}
    else:
        rows, extent, times = fitted.known_rows.rows, fitted.known_rows.extent, set(fitted.known_rows.times)
        shares = input_shares(fitted, rows)
    central, units, controls = _central_rows(rows), units_of(fitted), []
    for column in (column for column in fitted.inputs.columns if column.features):
        own, share = list(column.features), shares.get(column.name, 0.0)
        if isinstance(column, TextColumn):
            words = telling_words(fitted, column, central[0])
            controls.append(Control(column.name, "text", words[-1], share, levels=words, plotted_levels=words))
        elif column.levels:
            controls.append(_label_control(column, central[:, own], share))
        else:
            arrays = rows[:, own], central[:, own], extent[:, own]
            controls.append(_slider_control(column, *arrays, share, units.get(column.name, ""), own[0] in times))
    return sorted(controls, key=lambda control: -control.importance)
