"""The inputs that an optimiser may choose, and the conversion of points to arrays.

A point's codes are the value of each numeric input, and the index of each category's level.
"""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import resolve_name, suggestion
from stratagp.encoding.frames import Inputs

Point = dict[str, Any]
Codes = Float[np.ndarray, "points inputs"]
Column = Float[np.ndarray, " points"]
_FORMS = (
    '(low, high), (low, high, "log"), a range, a set of numbers, a list of categories, or a dict of their descriptors'
)
_LOG_RATIO = 50
_OTHER_LEVELS = "To learn from runs at a level that cannot be chosen, list it too, and fix the input."


def is_number(value: Any) -> bool:
    """Return whether the value is a finite real number, and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Number:
    """A numeric input, with its bounds and any restriction to steps or to a set of values."""

    low: float
    high: float
    is_log: bool = False
    step: float = 0  # If it is not zero, the allowed values are low, low + step, and so on up to high.
    levels: tuple[float, ...] = ()  # If there are any, these values, in rising order, are the only ones allowed.

    @classmethod
    def of_levels(cls, values: Collection[float]) -> "Number":
        """Make an input that may take only these values. If they span a factor of 50, it gets a log scale."""
        levels = tuple(sorted(values))
        return cls(levels[0], levels[-1], 0 < _LOG_RATIO * levels[0] <= levels[-1], levels=levels)

    def to_unit(self, values: Column) -> Column:
        """Map values to the unit scale, on which `low` is 0 and `high` is 1."""
        if self.is_log:
            return np.log(values / self.low) / (np.log(self.high / self.low) or 1)
        return (values - self.low) / (self.high - self.low or 1)

    def from_unit(self, places: Column) -> Column:
        """Map positions on the unit scale back to values."""
        if self.is_log:
            return self.low * (self.high / self.low) ** places
        return self.low + places * (self.high - self.low)

    def level_places(self, values: Column) -> Int[np.ndarray, " points"]:
        """Return the index in `levels` of the level that is nearest to each value."""
        return np.abs(values[:, None] - self.levels).argmin(axis=1)

    def inner_settings(self, low: float, high: float) -> tuple[float, float]:
        """Return the least and the greatest allowed value from `low` to `high`, or those two if none lies between."""
        if self.levels:
            inside = [level for level in self.levels if low <= level <= high] or [low, high]
            return inside[0], inside[-1]
        if not self.step:
            return low, high
        first, last = math.ceil((low - self.low) / self.step - 1e-9), math.floor((high - self.low) / self.step + 1e-9)
        return (self.low + first * self.step, self.low + last * self.step) if first <= last else (low, high)

    def snapped(self, values: Column) -> Column:
        """Round each value to the nearest allowed one."""
        if self.levels:
            return np.array(self.levels, float)[self.level_places(values)]
        values = self.low + self.step * np.round((values - self.low) / self.step) if self.step else values
        return np.clip(values, self.low, self.high)

    def features(self, values: Column) -> list[Float[np.ndarray, "points 1"]]:
        """Scale values so that a uniform distribution over the bounds has mean 0 and variance 1."""
        return [(self.to_unit(values)[:, None] - 0.5) * np.sqrt(12)]

    def encode(self, value: Any) -> float:
        """Check a user's value. It may lie outside the bounds, since such a run is still informative."""
        if not is_number(value) or (self.is_log and value <= 0):
            raise ValueError("a positive number" if self.is_log else "a finite number")
        return value

    def decode(self, code: float) -> float:
        """Convert a code to the value that the user sees, which is an int for an integer input."""
        if code in self.levels:
            return self.levels[self.levels.index(code)]
        if isinstance(self.low, int) and isinstance(self.step, int) and self.step and code == round(code):
            return round(code)
        # Round, so that a step of 0.05 gives 0.15 and not 0.15000000000000002.
        return round(float(code), 9 - math.floor(math.log10(self.step))) + 0.0 if self.step else float(code)


@dataclass(frozen=True, eq=False)
class Category:
    """A categorical input, with any numeric descriptors of its levels."""

    levels: list[object]
    descriptors: Float[np.ndarray, "levels descriptors"]  # They are standardised.
    # Whether unknown levels are accepted and appended, as they are when only one level was given.
    is_open: bool = False

    def features(self, places: Column) -> list[Float[np.ndarray, "points _"]]:
        """Return the levels' indicators and any descriptors.

        With indicators, two levels are as far apart as two random values of a number. They are kept even when there are
        descriptors, which may not capture every difference between levels.
        """
        tables = (np.eye(len(self.levels)), self.descriptors)
        return [table[places.astype(int)] for table in tables if table.size]

    def encode(self, value: Any) -> float:
        """Return the index of a user's level, or raise `ValueError` with what was expected and some advice."""
        if value not in self.levels and self.is_open:
            self.levels.append(value)
        if value not in self.levels:
            hint = suggestion(str(value), [*map(str, self.levels)])
            raise ValueError(f"one of {self.levels}", hint if hint.endswith("?") else _OTHER_LEVELS)
        return self.levels.index(value)

    def decode(self, code: float) -> object:
        return self.levels[int(code)]


def _described(name: str, form: Mapping[Any, Any]) -> Category:
    """Make a category from a dict of each level's descriptors, of which those that vary are standardised."""
    first = next(iter(form.values()))
    try:
        rows = [[row[key] for key in first] if isinstance(first, Mapping) else row for row in form.values()]
        table = np.asarray_chkfinite(rows, float).reshape(len(form), -1)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"Every level of {name!r} needs the same descriptors, as finite numbers.") from None
    table = table[:, np.ptp(table, axis=0) > 0]
    return Category(list(form), (table - table.mean(axis=0)) / table.std(axis=0) / np.sqrt(max(table.shape[1], 1)))


def _axis(name: str, form: Any) -> Number | Category:
    """Make an input from one value of the `space` argument of `Optimizer`."""
    match form:
        case set() | frozenset() if form and all(map(is_number, form)):
            return Number.of_levels(form)
        case range() if len(form):
            return Number(min(form[0], form[-1]), max(form[0], form[-1]), step=abs(form.step))
        case list() if form and all(form.index(level) == index for index, level in enumerate(form)):
            return Category(list(form), np.zeros((len(form), 0)), is_open=len(form) == 1)
        case Mapping() if form:
            return _described(name, form)
        case tuple((low, high, *scale)) if is_number(low) and is_number(high) and scale in ([], ["log"]):
            if not (0 if scale else -math.inf) < low <= high:
                raise InputError(f"The bounds of {name!r} must satisfy {'0 < ' * len(scale)}low < high, not {form}.")
            return Number(float(low), float(high), bool(scale))
    raise InputError(f"The input {name!r} must be {_FORMS}, with no repeats, not {form!r}.")


def _stepped(name: str, axis: Number | Category, step: Any) -> Number:
    """Restrict a numeric input to the multiples of `step` that lie within its bounds."""
    if not (isinstance(axis, Number) and is_number(step) and step > 0) or axis.levels or step % (axis.step or step):
        raise InputError(f"A step must be a positive number that suits its input, and {step!r} for {name!r} is not.")
    first, last = math.ceil(axis.low / step - 1e-9), math.floor(axis.high / step + 1e-9)
    if first > last:
        raise InputError(f"No multiple of {step:g} lies between the bounds of {name!r}.")
    step = int(step) if axis.step else float(step)
    return replace(axis, low=first * step, high=last * step, step=step)


class Space:
    """All inputs of a search, in `axes` by name. Elsewhere an input is identified by its index in that order."""

    def __init__(self, forms: Mapping[str, Any], steps: Mapping[str, float] | None = None) -> None:
        if not isinstance(forms, Mapping) or not forms:
            raise InputError(f"The space must be a dict from each input's name to {_FORMS}.")
        self.axes = {name: _axis(name, form) for name, form in forms.items()}
        for given, step in (steps or {}).items():
            name = resolve_name(given, list(self.axes))
            self.axes[name] = _stepped(name, self.axes[name], step)

    @property
    def numbers(self) -> dict[int, Number]:
        """The numeric inputs, by their index."""
        return {index: axis for index, axis in enumerate(self.axes.values()) if isinstance(axis, Number)}

    @property
    def categories(self) -> dict[int, Category]:
        """The categorical inputs, by their index."""
        return {index: axis for index, axis in enumerate(self.axes.values()) if isinstance(axis, Category)}

    @property
    def level_counts(self) -> dict[int, int]:
        """The number of levels of each input that has levels, by the input's index."""
        return {index: len(axis.levels) for index, axis in enumerate(self.axes.values()) if axis.levels}

    def level_places(self, codes: Codes, index: int) -> Int[np.ndarray, " points"]:
        """Return the index of each point's level of one input."""
        number = self.numbers.get(index)
        return number.level_places(codes[:, index]) if number else codes[:, index].astype(int)

    def with_numbers(self, numbers: Mapping[int, Number]) -> Self:
        """Copy the space with some numeric inputs, given by their index, replaced."""
        changed = copy.copy(self)
        changed.axes = {name: numbers.get(index, axis) for index, (name, axis) in enumerate(self.axes.items())}
        return changed

    def spanning(self, codes: Codes) -> Self:
        """Copy the space with each number's bounds set to the range of the runs, unless they all have one value."""
        spans = {}
        for index, axis in self.numbers.items():
            cells = codes[:, index]
            cells = cells if len(set(cells)) > 1 else np.r_[cells, axis.low, axis.high]
            spans[index] = Number(cells.min(), cells.max(), axis.is_log)
        return self.with_numbers(spans)

    def places(self, names: Sequence[str], argument: str) -> list[int]:
        """Return the indices of the named inputs. An error names `argument` as the source of a wrong name."""
        try:
            return [list(self.axes).index(resolve_name(name, list(self.axes))) for name in names]
        except InputError as error:
            raise InputError(f"{argument} must name inputs. {error}") from None

    def encode_some(self, values: Mapping[str, Any], argument: str) -> dict[int, float]:
        """Convert a dict with values for some inputs to a dict from each one's index to its code."""
        pairs = zip(self.places([*values], argument), values.values(), strict=True)
        return {index: self._encoded(list(self.axes)[index], [value])[0] for index, value in pairs}

    def _encoded(self, name: str, values: Sequence[Any]) -> list[float]:
        """Convert values of one input to codes, or raise `InputError`."""
        axis, codes = self.axes[name], []
        for value in values:
            try:
                codes.append(axis.encode(value))
            except ValueError as error:
                wanted, *advice = error.args
                raise InputError(" ".join([f"The input {name!r} must be {wanted}, not {value!r}.", *advice])) from None
        return codes

    def encode(self, points: Sequence[Point]) -> Codes:
        """Convert a list of points to codes."""
        for point in points:
            if not isinstance(point, Mapping) or (missing := [name for name in self.axes if name not in point]):
                lack = f"lacks {missing}" if isinstance(point, Mapping) else f"is a {type(point).__name__}"
                raise InputError(f"A point must be a dict with a value for each input, but this one {lack}.")
        return np.array([self._encoded(name, [point[name] for point in points]) for name in self.axes], float).T

    def encode_table(self, table: Inputs, defaults: Point) -> Codes:
        """Convert a table of points to codes, with `defaults` for the inputs that have no column.

        Each distinct value is checked only once, so that a million rows are quick.
        """
        if missing := [quoted(name) for name in self.axes if name not in (*table.names, *defaults)]:
            raise InputError(f"The table of points lacks {listed(missing)}.")
        codes = np.empty((table.shape[0], len(self.axes)))
        for index, name in enumerate(self.axes):
            if name not in table.names:
                codes[:, index] = self._encoded(name, [defaults[name]])
                continue
            cells = table.column(table.names.index(name))
            distinct = cells.unique(maintain_order=True)
            known = np.array(self._encoded(name, distinct.to_list()), float)
            codes[:, index] = known[cells.replace_strict(distinct, np.arange(len(distinct))).to_numpy()]
        return codes

    def decode(self, codes: Float[np.ndarray, " inputs"]) -> Point:
        """Convert one point's codes to a dict of its inputs' values."""
        return {name: axis.decode(code) for (name, axis), code in zip(self.axes.items(), codes, strict=True)}

    def _by_column(self, codes: Codes) -> list[Float[np.ndarray, "points _"]]:
        """Return the features as a list of arrays: one per number, one per category, and one per set of descriptors."""
        return [
            group for axis, cells in zip(self.axes.values(), codes.T, strict=True) for group in axis.features(cells)
        ]

    def features(self, codes: Codes) -> Float[np.ndarray, "points width"]:
        """Convert codes to what a kernel sees: standardised numbers, indicators and descriptors."""
        return np.hstack(self._by_column(codes))

    @property
    def columns(self) -> Int[np.ndarray, " width"]:
        """The group of each feature. The features of one group share a lengthscale."""
        widths = [group.shape[1] for group in self._by_column(np.empty((0, len(self.axes))))]
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def is_number_feature(self) -> Bool[np.ndarray, " width"]:
        """Whether each feature comes from a numeric input."""
        empty = np.zeros(0)
        widths = [sum(group.shape[1] for group in axis.features(empty)) for axis in self.axes.values()]
        return np.repeat([isinstance(axis, Number) for axis in self.axes.values()], widths)

    def gaps(self, codes: Codes, others: Codes) -> Float[np.ndarray, "points others"]:
        """Return the distance between each pair of points: their largest difference in any input.

        A difference is measured as a share of the input's range. Different steps or categories count as 1.
        """
        gaps = np.zeros((len(codes), len(others)))
        for axis, left, right in zip(self.axes.values(), codes.T, others.T, strict=True):
            if isinstance(axis, Category) or axis.step:
                gaps = np.maximum(gaps, np.abs(left[:, None] - right) > getattr(axis, "step", 1) / 2)
            else:
                gaps = np.maximum(gaps, np.abs(axis.to_unit(left)[:, None] - axis.to_unit(right)))
        return gaps
