"""How a regression's predictions change with each input."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Rows
from stratagp.core.parameters import replace
from stratagp.encoding import InputEncoder
from stratagp.fitted.model import FittedModel

# In standard deviations of an input. Float64 predictions leave about six good digits in a slope.
_STEP = 1e-4


class Steps(NamedTuple):
    """The steps of central differences, in each column that the model uses."""

    moves: Float[np.ndarray, "used width"]  # the change in an encoded row, to either side
    widths: Float[np.ndarray, " used"]  # the whole step in the user's units, or NaN for a column that is not numeric

    @classmethod
    def of(cls, inputs: InputEncoder) -> Self:
        used = [column for column in inputs.columns if column.features]
        widths = np.array([2 * _STEP * column.scale if column.kind == "number" else np.nan for column in used])
        is_moved = np.arange(inputs.width) == np.reshape([column.features[0] for column in used], (-1, 1))
        return cls(_STEP * is_moved * ~np.isnan(widths)[:, None], widths)


def mean_and_std_slopes(fitted: FittedModel, x: Rows) -> Float[np.ndarray, "2 rows *outputs columns"]:
    """Return central differences of the mean and the std, in the user's units. A text or date column has slope NaN."""
    if getattr(fitted.model, "dtype", "") == "float32":  # A model from an earlier release may compute in float32.
        fitted = dataclasses.replace(fitted, model=replace(fitted.model, dtype="float64"))
    n_outputs = len(fitted.targets.names)
    slopes = np.zeros((2, len(x), *([] if n_outputs == 1 else [n_outputs]), len(fitted.inputs.columns)))
    used = [index for index, column in enumerate(fitted.inputs.columns) if column.features]
    for index, move, width in zip(used, *Steps.of(fitted.inputs), strict=True):
        if np.isnan(width):
            slopes[..., index] = np.nan
        else:
            above, below = (np.array(fitted.distribution(x + sign * move).mean_and_std()) for sign in (1, -1))
            slopes[..., index] = (above - below) / width
    return slopes
