"""Converting the what-if page's settings to rows that the model can predict."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool

from stratagp.common.messages import quoted
from stratagp.common.names import resolve_name
from stratagp.common.shapes import Rows
from stratagp.fitted import FittedModel
from stratagp.server.controls import Control, Settings, Value, make_controls
from stratagp.server.data_warnings import data_warnings
from stratagp.server.study import StudyRules, within_study

# A value counts as outside the training range only beyond a margin. The margin is this many times the average spacing
# of the rows, kept between these shares of the range.
_MARGIN_SPACINGS, _LEAST_MARGIN, _MOST_MARGIN = 3, 0.02, 0.25


class Sweep(NamedTuple):
    """Settings in which one or two inputs run over a grid."""

    changes: list[Settings]  # For each point, the inputs that differ from the present settings.
    allowed: Bool[np.ndarray, " points"]


class InputSpace:
    """A model's inputs, with their controls and any rules of its study."""

    def __init__(self, fitted: FittedModel) -> None:
        self._fitted, self.study = fitted, fitted.study
        controls = make_controls(fitted)
        if self.study:
            controls = [within_study(control, self.study) for control in controls]
        self.controls = {control.name: control for control in controls}
        self._rules = self.study and StudyRules(controls, self.study)
        self.start = self.complete({})

    def control(self, name: str) -> Control:
        return self.controls.get(name) or self.controls[resolve_name(name, list(self.controls))]

    def complete(self, given: Settings, moved: Sequence[str] = ()) -> Settings:
        """Check the given values, and return a value for every input.

        In a study, the other inputs are adjusted to the `moved` ones, so that the constraints hold.
        """
        settings = {name: control.start for name, control in self.controls.items()}
        for name, value in given.items():
            control = self.control(name)
            control.check(value)
            settings[control.name] = value
        return self._rules.settle(settings, moved) if self._rules else settings

    def frame(self, settings: Settings, changes: Sequence[Settings] = ({},)) -> pl.DataFrame:
        """Make a table of inputs with one row for each of the `changes` to the settings."""
        values = {name: [value] * len(changes) for name, value in settings.items()}
        for row, change in enumerate(changes):
            for name, value in change.items():
                values[name][row] = value
        # A model that was fitted on an array finds columns by position, so the unused ones must be present too.
        left_out = pl.repeat(None, len(changes), dtype=pl.Float64, eager=True)
        names = self._fitted.inputs.names
        return pl.DataFrame(
            {name: self.controls[name].series(values[name]) if name in values else left_out for name in names}
        )

    def encode(self, settings: Settings, changes: Sequence[Settings] = ({},)) -> Rows:
        frame = self.frame(settings, changes)
        with data_warnings():
            return self._fitted.encode(frame)

    def sweep(self, settings: Settings, grids: dict[str, list[Value]]) -> Sweep:
        """Return the settings at every combination of the grids' values, with the last input varying fastest."""
        changes = [dict(zip(grids, values, strict=True)) for values in product(*grids.values())]
        if self._rules:
            return Sweep(*self._rules.balanced([settings | change for change in changes], list(grids)))
        return Sweep(changes, np.ones(len(changes), bool))

    def familiarity(self, x: Rows, settings: Settings) -> dict[str, Any] | None:
        """Describe how unlike the training rows a single row is, and which of its inputs cause that."""
        known, inputs = self._fitted.known_rows, self._fitted.inputs
        if known is None:
            return None
        with data_warnings() as warnings:
            known.warn_of_unlike_rows(x, inputs)
        margin = np.clip(_MARGIN_SPACINGS / (self._fitted.n_rows or len(known.rows)), _LEAST_MARGIN, _MOST_MARGIN)
        is_beyond = known.cells_beyond(x, margin)[0]
        outside = [
            column.name
            for column in inputs.columns
            if column.features
            and settings[column.name] is not None
            and (settings[column.name] not in column.levels if column.levels else is_beyond[column.features[0]])
        ]
        return {
            "novelty": self._fitted.novelty(x).item(),
            "is_unlike": bool(warnings or outside),
            "outside": outside,
            "blamed": [name for name in self.controls if warnings and quoted(name) in warnings[0]],
        }
