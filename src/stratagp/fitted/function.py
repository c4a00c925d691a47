"""A regression as a plain function of one row, for solvers and for single predictions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from stratagp.common.errors import InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.names import resolve_name
from stratagp.common.shapes import Cells, Rows
from stratagp.core.arrays import pad_rows, row_blocks
from stratagp.core.tape import Tape
from stratagp.encoding import ColumnEncoder, as_frame
from stratagp.encoding.declared_columns import SizeColumn
from stratagp.encoding.plain_cells import encoded_cells
from stratagp.fitted.model import FittedModel
from stratagp.models import Predictor
from stratagp.models.collapsed import CollapsedGP
from stratagp.models.predictive import in_units, shaped, summary

# A Jacobian needs a copy of the row for each input. This many are computed at a time.
_MOST_DIRECTIONS = 16
# The step of central differences, in standard deviations of an input.
_STEP = 1e-4


def _moments(fitted: FittedModel, with_std: bool, x: Rows) -> Float[np.ndarray, "moments rows outputs"]:
    """Return the mean, and if asked the std, for encoded rows without gaps."""
    units, predictor = fitted.numbers.scale, fitted.predictor
    if not isinstance(x, np.ndarray):
        if type(fitted.model) is CollapsedGP and units.shifted_log is units.bounds is units.wraps_at is None:
            # An emulator's draws only give the shape of its prediction. A single draw has the same mean and variance.
            predictor = Predictor(fitted.model, 1)
            predictor.prepared = fitted.predictor.prepared
        mixture = shaped(fitted.mixture(x, fitted.known_variance(1), predictor=predictor), units)
        return np.stack(summary(mixture, units)) if with_std else in_units(mixture.mean(), units)[None]
    distribution = fitted.distribution(x)
    return np.reshape(distribution.mean_and_std() if with_std else distribution.mean, (1 + with_std, len(x), -1))


def _recorded(fitted: FittedModel, function: Callable[[Rows], np.ndarray], example: Rows) -> Tape | None:
    """Record the prediction for one row as a `Tape`. Return None if the model needs JAX, or branches on values."""
    try:
        return Tape(function, example) if fitted.model.only_numpy else None
    except (TypeError, AttributeError, IndexError):
        return None


def _replayed(tape: Tape | None, function: Callable[[Rows], np.ndarray], x: Rows) -> np.ndarray:
    """Return function(x), by replaying its recorded `tape` if there is one.

    If the result is not finite, the function itself is called, so that it raises its own error.
    """
    if tape is not None:
        with np.errstate(all="ignore"):
            result = tape(x)
        if np.isfinite(result).all():
            return result
    return function(x)


def moments(fitted: FittedModel, with_std: bool, x: Rows) -> Float[np.ndarray, "rows moments outputs"]:
    """Return the predictive mean, and if asked the std, for encoded rows. A single row takes a quicker way."""
    function, tapes = partial(_moments, fitted, with_std), fitted.predictor.tapes
    if len(x) > 1 or np.isnan(x).any():
        return function(x).transpose(1, 0, 2)
    if with_std not in tapes:
        tapes[with_std] = _recorded(fitted, function, x)
    return _replayed(tapes[with_std], function, x).transpose(1, 0, 2)


def _fixed_features(column: ColumnEncoder, value: Any) -> Rows:
    encoded = column.encode(as_frame({"value": [value]}).to_series())
    if encoded.new_levels or (encoded.is_empty.any() and not column.n_empty):
        raise InputError(
            f"The model has not seen {quoted(value)} in {quoted(column.name)}, so it cannot be fixed there."
        )
    return encoded.features


class RowFunction:
    """A regressor's prediction as a plain function of one row of numbers. `as_function` returns one.

    Attributes:
        inputs: the names of the row's numbers, in their order.
    """

    def __init__(self, fitted: FittedModel, fixed: Mapping[str, Any]) -> None:
        fixed = {resolve_name(str(name), fitted.inputs.names): value for name, value in fixed.items()}
        self._fitted, self._used = fitted, [column for column in fitted.inputs.columns if column.features]
        free = [column for column in self._used if column.name not in fixed]
        if others := [quoted(each.name) for each in free if each.kind == "date" or not hasattr(each, "encode_numbers")]:
            raise InputError(f"A function takes only numbers. Give a value for {listed(others)} in `fixed`.")
        if not free:
            raise InputError("The model uses none of the inputs that are left, so it is no function of them.")
        self.inputs = tuple(name for name in fitted.inputs.names if name not in fixed)
        self._given = {each.name: _fixed_features(each, fixed[each.name]) for each in self._used if each.name in fixed}
        self._sizes = [(self.inputs.index(column.name), column) for column in free if isinstance(column, SizeColumn)]
        self._tapes: dict[tuple[bool, int], Tape | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tapes": {}}

    def _of_rows(self, with_std: bool, cells: Rows) -> Cells:
        places = {name: place for place, name in enumerate(self.inputs)}
        given = {name: features.repeat(len(cells), axis=0) for name, features in self._given.items()}
        x, known = encoded_cells(self._used, cells, places, given), self._fitted.known_rows
        return _moments(self._fitted, with_std, known.with_gaps(x) if known else x)[-1]

    def _tape(self, with_std: bool, cells: Rows) -> Tape | None:
        if (key := (with_std, len(cells))) not in self._tapes:
            self._tapes[key] = _recorded(self._fitted, partial(self._of_rows, with_std), cells)
        return self._tapes[key]

    def _checked(self, x: ArrayLike) -> Float[np.ndarray, "1 inputs"]:
        try:
            row = np.array(x, np.float64, ndmin=1)
        except (TypeError, ValueError):
            raise InputError(f"x must hold only numbers, not {quoted(x)}.") from None
        if row.shape != (len(self.inputs),):
            wanted = f"{counted(len(self.inputs), 'number')}, for {listed([*map(quoted, self.inputs)])}"
            raise InputError(f"x must be one row of {wanted}, but it has the shape {row.shape}. For many, use predict.")
        if not np.isfinite(row).all():
            place = int(np.argmin(np.isfinite(row)))
            raise InputError(f"x must be finite, but it has {row[place]} for {quoted(self.inputs[place])}.")
        for place, column in self._sizes:
            if not column.allows(row[place]):
                raise InputError(f"x has {row[place]:g} for {quoted(column.name)}, which no {column.kind} can be.")
        return row[None]

    def _value(self, with_std: bool, x: ArrayLike) -> Any:
        row = self._checked(x)
        values = _replayed(self._tape(with_std, row), partial(self._of_rows, with_std), row)[0]
        return values.item() if len(values) == 1 else values

    def __call__(self, x: ArrayLike) -> Any:
        """Return the predictive mean, as `predict` gives it.

        Args:
            x: one number for each of `inputs`.

        Returns:
            A float, or for several targets an array with a value for each.
        """
        return self._value(False, x)

    def std(self, x: ArrayLike) -> Any:
        """Return the standard deviation of a new measurement, as `predict(X, return_std=True)` gives it.

        Args:
            x: one number for each of `inputs`.

        Returns:
            A float, or for several targets an array with a value for each.
        """
        return self._value(True, x)

    def jacobian(self, x: ArrayLike) -> Float[np.ndarray, "*outputs inputs"]:
        """Return the slope of the mean in each input, in the user's units.

        It is exact for the default model and for emulators. Other models give central differences.

        Args:
            x: one number for each of `inputs`.

        Returns:
            An array of shape (inputs,), or for several targets (targets, inputs).
        """
        row, directions = self._checked(x), np.eye(len(self.inputs))
        copies = row.repeat(min(len(directions), _MOST_DIRECTIONS), axis=0)
        slopes = np.array(np.nan)
        if (tape := self._tape(False, copies)) is not None:
            blocks = (pad_rows(directions[block], len(copies)) for block in row_blocks(len(directions), len(copies)))
            with np.errstate(all="ignore"):
                slopes = np.vstack([tape.derivative([copies], [block]) for block in blocks])[: len(directions)]
        if not np.isfinite(slopes).all():
            steps = _STEP * np.array([each.scale for each in self._fitted.inputs.columns if each.name in self.inputs])
            above, below = (self._of_rows(False, row + sign * steps * directions) for sign in (1, -1))
            slopes = (above - below) / (2 * steps[:, None])
        return slopes[:, 0] if slopes.shape[1] == 1 else slopes.T
