"""The inputs that an optimiser may choose, and their places in a unit cube."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.errors import InputError

Point = dict[str, Any]
Cube = Float[np.ndarray, "points width"]
_FORMS = '(low, high), (low, high, "log"), a range of integers, or a list of categories'


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class _Number:
    low: float
    high: float
    is_log: bool = False
    steps: range | None = None
    width = 1

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.is_log else value

    def encode(self, value: Any) -> list[float]:
        if not _is_number(value) or (self.is_log and value <= 0):
            raise ValueError("a positive number" if self.is_log else "a finite number")
        low, high = self._scaled(self.low), self._scaled(self.high)
        return [(self._scaled(value) - low) / (high - low)]

    def snapped(self, cells: Cube) -> Cube:
        if self.steps is None:
            return cells
        count = len(self.steps)
        return (np.clip(np.floor(cells * count), 0, count - 1) + 0.5) / count

    def decode(self, cells: Float[np.ndarray, " 1"]) -> float:
        if self.steps is not None:
            return self.steps[min(int(cells[0] * len(self.steps)), len(self.steps) - 1)]
        value = (1 - cells[0]) * self._scaled(self.low) + cells[0] * self._scaled(self.high)
        return float(np.clip(math.exp(value) if self.is_log else value, self.low, self.high))


@dataclass(frozen=True)
class _Category:
    levels: list[object]

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, value: Any) -> list[float]:
        if value not in self.levels:
            raise ValueError(f"one of {self.levels}")
        # Two levels lie about as far apart as two random numbers do.
        return list(0.4 * np.eye(self.width)[self.levels.index(value)])

    def snapped(self, cells: Cube) -> Cube:
        return 0.4 * np.eye(self.width)[cells.argmax(axis=1)]

    def decode(self, cells: Float[np.ndarray, " width"]) -> object:
        return self.levels[int(cells.argmax())]


def _axis(name: str, form: Any) -> _Number | _Category:
    match form:
        case range() if len(form):
            form = form if form.step > 0 else form[::-1]
            return _Number(form[0] - form.step / 2, form[-1] + form.step / 2, steps=form)
        case list() if form and all(form.index(level) == place for place, level in enumerate(form)):
            return _Category(list(form))
        case tuple((low, high, *scale)) if _is_number(low) and _is_number(high) and scale in ([], ["log"]):
            if not (0 if scale else -math.inf) < low < high:
                raise InputError(f"The bounds of {name!r} must satisfy {'0 < ' * len(scale)}low < high, not {form}.")
            return _Number(float(low), float(high), bool(scale))
    raise InputError(f"The input {name!r} must be {_FORMS} with no repeats, not {form!r}.")


class Space:
    def __init__(self, forms: Mapping[str, Any]) -> None:
        if not isinstance(forms, Mapping) or not forms:
            raise InputError(f"The space must be a dict from each input's name to {_FORMS}.")
        self.axes = {name: _axis(name, form) for name, form in forms.items()}
        *self._edges, self.width = np.cumsum([axis.width for axis in self.axes.values()]).tolist()

    @property
    def is_ordered(self) -> Bool[np.ndarray, " width"]:
        """Which coordinates a gradient may move."""
        return np.concatenate([[isinstance(axis, _Number)] * axis.width for axis in self.axes.values()])

    def encode(self, point: Any) -> Float[np.ndarray, " width"]:
        """A number may lie outside its bounds, since such a run still says something about the inside."""
        if not isinstance(point, Mapping) or (missing := [name for name in self.axes if name not in point]):
            lack = f"lacks {missing}" if isinstance(point, Mapping) else f"is a {type(point).__name__}"
            raise InputError(f"A point must be a dict with a value for each input, but this one {lack}.")
        cells = []
        for name, axis in self.axes.items():
            try:
                cells += axis.encode(point[name])
            except ValueError as error:
                raise InputError(f"The input {name!r} must be {error}, not {point[name]!r}.") from None
        return np.array(cells)

    def encode_all(self, points: list[Point]) -> Cube:
        return np.reshape([self.encode(point) for point in points], (len(points), self.width))

    def snapped(self, cube: Cube) -> Cube:
        """The nearest points whose integers and categories exist."""
        parts = np.split(np.clip(cube, 0, 1), self._edges, axis=1)
        return np.hstack([axis.snapped(cells) for axis, cells in zip(self.axes.values(), parts, strict=True)])

    def decode(self, cells: Float[np.ndarray, " width"]) -> Point:
        parts = np.split(cells, self._edges)
        return {name: axis.decode(part) for (name, axis), part in zip(self.axes.items(), parts, strict=True)}
