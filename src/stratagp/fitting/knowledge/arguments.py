"""Matches the arguments that state the user's knowledge to the columns that they name, and checks them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import match_names, resolve_name
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.declared_columns import AngleColumn, SizeColumn
from stratagp.encoding.frames import view_inputs
from stratagp.encoding.learning import Column
from stratagp.encoding.targets import Amounts, Angles, Counts, Lifetimes, Numbers
from stratagp.encoding.text_column import TextColumn


def _name_of(key: Any, names: Sequence[str], argument: str) -> str:
    """Return the column that `key` names. It may be a position, which a model file holds as text."""
    is_position = isinstance(key, Integral) or (str(key).isdecimal() and key not in names)
    if isinstance(key, bool) or not (is_position or isinstance(key, str)):
        raise InputError(f"{argument} needs a column's name or position, not {quoted(key)}.")
    if is_position and not -len(names) <= int(key) < len(names):
        raise InputError(f"{argument} names column {key}, but the inputs are numbered from 0 to {len(names) - 1}.")
    try:
        return names[int(key)] if is_position else resolve_name(key, names)
    except InputError as error:
        raise InputError(f"{argument} cannot be used. {error}") from None


@dataclass(frozen=True)
class Knowledge:
    """The estimator's arguments that say what the user knows, as they were given."""

    monotonic_cst: Any = None
    circular: Any = None
    text: Any = None
    exposure: Any = None
    trials: Any = None

    def _periods(self, data: Dataset) -> tuple[dict[Any, float], float | None]:
        """Return the period of each circular input, and that of the target if it is circular."""
        given = {} if self.circular is None else self.circular
        if not (isinstance(given, Mapping) and all(isinstance(p, Real) and 0 < p < math.inf for p in given.values())):  # type: ignore[operator]
            raise InputError(f'circular must give names and positive periods, as in {{"wind": 360}}, not {given!r}.')
        inputs = view_inputs(data.inputs).names if given else ()
        targets = match_names([key for key in given if isinstance(key, str) and key not in inputs], data.target_names)
        periods = {key: float(period) for key, period in given.items()}
        return {key: p for key, p in periods.items() if key not in targets}, next(map(periods.get, targets), None)

    def target_arguments(self, data: Dataset) -> list[str]:
        """Return the names of the given arguments that say what kind of number the target is."""
        given = {"exposure": self.exposure, "trials": self.trials, "a circular target": self._periods(data)[1]}
        return [name for name, value in given.items() if value is not None] + ["event"] * data.has_events

    def arguments(self, data: Dataset) -> list[str]:
        """Return the names of the given arguments that only the default model supports."""
        return ["monotonic_cst"] * (self.monotonic_cst is not None) + self.target_arguments(data)

    def check(self, data: Dataset, bounds: Any) -> None:
        if len(kinds := self.target_arguments(data)) > 1:
            raise InputError(f"{kinds[0]} and {kinds[1]} each say what the target is. Give only one of them.")
        is_angle = "a circular target" in kinds
        obstacles = {
            "classes": data.labels is not None,
            "several targets. Fit one model for each": len(data.target_names) > 1,
            "noise_std": data.noise_std.any(),
            "bounds, since it has a range of its own": bounds is not None and (is_angle or bounds != (0, None)),
            "limits such as '<5'": data.censoring.any() and not data.has_events,
            "monotonic_cst": is_angle and self.monotonic_cst is not None,
        }
        for obstacle in (words for words, holds in obstacles.items() if holds and kinds):
            raise InputError(f"A model with {kinds[0]} cannot take {obstacle}.")
        if self.monotonic_cst is not None and data.labels is not None and len(data.labels) > 2:
            raise InputError(f"monotonic_cst needs two classes, and there are {len(data.labels)}.")

    def declared_columns(self, data: Dataset) -> dict[str, Column]:
        declared: list[Column] = []
        for key in () if self.text is None else np.ravel(np.array(self.text, object)):
            inputs = view_inputs(data.inputs)
            name = _name_of(key, inputs.names, "text")
            declared.append(TextColumn.fit(inputs.column(inputs.names.index(name)).filter(data.counts), name))
        for key, period in self._periods(data)[0].items():
            inputs = view_inputs(data.inputs)
            name = _name_of(key, inputs.names, "circular")
            declared.append(AngleColumn.fit(inputs.column(inputs.names.index(name)), name, period))
        if self.exposure is not None:
            declared.append(SizeColumn(_name_of(self.exposure, view_inputs(data.inputs).names, "exposure"), "exposure"))
        if self.trials is not None:
            name = _name_of(self.trials, view_inputs(data.inputs).names, "trials")
            declared.append(SizeColumn(name, "number of trials"))
        if len(by_name := {column.name: column for column in declared}) < len(declared):
            raise InputError("A column can be only one of text, circular, the exposure and the trials.")
        return by_name

    def target_encoder(self, data: Dataset, counts: bool) -> Numbers | None:
        """Return the target's encoder if an argument settles its kind. With `counts`, fractions are refused."""
        if (period := self._periods(data)[1]) is not None:
            return Angles.with_period(data, period)
        if data.has_events:
            return Lifetimes.fit(data)
        if self.exposure is None and self.trials is None:
            return None
        are_amounts = self.trials is None and not counts and np.any(data.targets % 1 > 0)
        return (Amounts if are_amounts else Counts).fit(data)

    def directions(self, inputs: InputEncoder) -> dict[str, Float[np.ndarray, " width"]]:
        """Return, for each monotone input, the weights of its features in a score with which the target rises."""
        given, found = {} if self.monotonic_cst is None else self.monotonic_cst, {}
        if not isinstance(given, Mapping):
            if np.shape(given) != (len(inputs.names),):
                raise InputError(
                    f"monotonic_cst must be a dict by name, or have a value for each of the {len(inputs.names)} inputs."
                )
            given = dict(enumerate(given))
        for key, sign in given.items():
            column = inputs.columns[inputs.names.index(_name_of(key, inputs.names, "monotonic_cst"))]
            if sign not in (-1, 0, 1):
                raise InputError(f"monotonic_cst must be 1, -1 or 0 for {quoted(column.name)}, not {sign!r}.")
            if sign and column.kind != "number" and column.reason not in ("the same in every row", "empty"):
                raise InputError(
                    f"Only a number can have a direction, and {quoted(column.name)} is {column.describe()}."
                )
            if sign and column.features:
                own = column.features[: column.width - bool(column.n_empty)]
                found[column.name] = float(sign) * np.isin(np.arange(inputs.width), own)
        return found


def refuse_with(arguments: list[str], obstacles: list[str]) -> None:
    if arguments and obstacles:
        raise InputError(f"{arguments[0]} needs the default model, so it cannot be combined with {listed(obstacles)}.")
