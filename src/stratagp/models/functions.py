"""Whole functions drawn from a fitted model. They give f, or a classifier's probabilities."""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, row_blocks
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models.base import Model
from stratagp.models.modes import Functions

Rows = Float[Array, "rows width"]
Values = Float[Array, "draws rows outputs"]
_EXACT_BLOCK_ROWS = 1024
_SLOPE_STEP = 1e-5


def linked(model: Model, f: Float[Array, "rows outputs"]) -> Float[Array, "rows outputs"]:
    """Turn f into class probabilities if the model is a classifier, and otherwise return it unchanged."""
    return model.likelihood.probabilities_given(f) if isinstance(model.likelihood, ClassLikelihood) else f


class Draws(ABC):
    """A set of `count` functions from a model's posterior, which take encoded inputs.

    The function with a given index is the same whatever `count` is.
    """

    count: int

    @abstractmethod
    def values(self, x: Rows) -> Values:
        """Evaluate every function at every row."""

    @abstractmethod
    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        """Return the gradient of every function at every row."""


class _NumPyDraws(Draws):
    """Function draws of a model that predicts in NumPy. Their gradients come from central differences."""

    def __init__(self, model: Model, functions: Functions, count: int) -> None:
        self.model, self.functions, self.count = model, functions, count

    def values(self, x: Rows) -> Values:
        f = joined_if_finite([self.functions(x[block]) for block in row_blocks(len(x), _EXACT_BLOCK_ROWS)])
        return linked(self.model, f.reshape(-1, f.shape[2])).reshape(*f.shape[:2], -1)

    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        steps = _SLOPE_STEP * np.eye(x.shape[1])
        return np.stack([self.values(x + step) - self.values(x - step) for step in steps], axis=3) / (2 * _SLOPE_STEP)


def joined_if_finite(parts: list[Values]) -> Values:
    """Join blocks of rows of function values, and raise `InputError` if any value is not finite."""
    if not np.isfinite(values := np.concatenate(parts, axis=1)).all():
        raise InputError("A function draw is not finite. Check the units of the inputs.")
    return values


def _compiled_draws(model: Model, count: int, seed: int) -> Draws:
    from stratagp.models.compiled_draws import CompiledDraws  # Imported here because it loads JAX.

    return CompiledDraws(model, count, seed)


def draws_of(model: Model, count: int, seed: int) -> Draws:
    """Draw `count` functions from the model's posterior, in NumPy if the model allows it and otherwise in JAX."""
    if model.only_numpy:
        return _NumPyDraws(model, model.function_draws(count, seed), count)  # type: ignore[attr-defined]
    return _compiled_draws(model, count, seed)
