"""Whole functions drawn from a fitted model: of f, or of a classifier's probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, pad_rows, row_blocks
from stratagp.core.compilation import compiled
from stratagp.core.parameters import replace
from stratagp.core.runtime import one_blas_thread, precision
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models.base import Model
from stratagp.models.collapsed import CollapsedGP, Functions
from stratagp.models.predictor import Predictor
from stratagp.models.stack import Stack

Rows = Float[Array, "rows width"]
Values = Float[Array, "draws rows outputs"]
_BLOCK_PATCHES, _FEW_ROWS = 256, 8
_BLOCK_DRAWS = 16
_EXACT_BLOCK_ROWS = 1024
_SLOPE_STEP = 1e-5
_prepare = compiled(lambda model: model.prepare())


def _linked(model: Model, f: Float[Array, "rows outputs"]) -> Float[Array, "rows outputs"]:
    return model.likelihood.probabilities_given(f) if isinstance(model.likelihood, ClassLikelihood) else f


def _one_draw(model: Model, x: Rows, key: Array) -> Float[Array, "rows outputs"]:
    return _linked(model, model.function_values(x, key))


def _one_draws_slopes(model: Model, x: Rows, key: Array) -> Float[Array, "rows outputs width"]:
    # Rows do not affect each other, so one backward pass gives the slopes of them all.
    return jax.jacrev(lambda rows: _one_draw(model, rows, key).sum(axis=0))(x).transpose(1, 0, 2)


@compiled
def _block(function: Callable[..., Array], model: Model, x: Rows, seed: Array, first: Array) -> Array:
    key = jax.random.key(seed)
    return jax.lax.map(
        lambda index: function(model, x, jax.random.fold_in(key, index)), first + jnp.arange(_BLOCK_DRAWS)
    )


class Draws(ABC):
    """For a model's own inputs. Draw i does not depend on `count`."""

    count: int

    @abstractmethod
    def values(self, x: Rows) -> Values: ...

    @abstractmethod
    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]: ...


class _CompiledDraws(Draws):
    def __init__(self, model: Model, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.block_rows = max(_BLOCK_PATCHES // model.patches_per_row, _FEW_ROWS)
        with precision(np.float64), one_blas_thread():
            self.model = jax.device_get(_prepare(model))

    def _over_blocks(self, function: Callable[..., Array], x: Rows) -> np.ndarray:
        # Each block pays for the inducing points again, so many rows get larger ones.
        size = _FEW_ROWS if len(x) <= _FEW_ROWS else self.block_rows * (4 if len(x) >= 4 * self.block_rows else 1)

        def of_rows(rows: Rows) -> np.ndarray:
            padded, firsts = pad_rows(rows, size), np.arange(0, self.count, _BLOCK_DRAWS)
            parts = [_block(function, model, padded, np.array(self.seed), np.array(first)) for first in firsts]
            return np.concatenate(parts)[: self.count, : len(rows)]

        with precision(np.float64):
            model = jax.tree.map(lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, self.model)
            return _checked([of_rows(x[block]) for block in row_blocks(len(x), size)])

    def values(self, x: Rows) -> Values:
        return self._over_blocks(_one_draw, x)

    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        return self._over_blocks(_one_draws_slopes, x)


class _NumPyDraws(Draws):
    def __init__(self, model: Model, functions: Functions, count: int) -> None:
        self.model, self.functions, self.count = model, functions, count

    def values(self, x: Rows) -> Values:
        f = _checked([self.functions(x[block]) for block in row_blocks(len(x), _EXACT_BLOCK_ROWS)])
        return _linked(self.model, f.reshape(-1, f.shape[2])).reshape(*f.shape[:2], -1)

    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        steps = _SLOPE_STEP * np.eye(x.shape[1])
        return np.stack([self.values(x + step) - self.values(x - step) for step in steps], axis=3) / (2 * _SLOPE_STEP)


def _checked(parts: list[Values]) -> Values:
    if not np.isfinite(values := np.concatenate(parts, axis=1)).all():
        raise InputError("A function draw is not finite. Check the units of the inputs.")
    return values


def _of_stack(stack: Stack, count: int, seed: int) -> Functions:
    """The lead's draws, moved to the stack's mean and along the directions in which it disagrees."""
    lead, predictor = stack.lead, Predictor(replace(stack, dtype="float64"))
    if isinstance(lead, CollapsedGP):
        of_lead = lead.function_draws(count, seed)
    else:
        of_lead = _CompiledDraws(replace(lead, likelihood=None), count, seed).values
    normals = np.random.default_rng([seed, 1]).normal(size=(count, len(stack.weights), stack.weights.shape[1] + 1))

    tails, levels = np.random.default_rng([seed, 2]).normal(size=(count, 2)).T

    def of_rows(x: Rows) -> Values:
        shift, disagreement = predictor.run(Stack.departures, seen := stack.seen(x), predictor.base_samples)
        f = of_lead(seen) + shift + np.einsum("rok,dok->dro", disagreement, normals)
        if stack.offsets and stack.offsets.monotone:
            f = f + stack.offsets(x, tails).transpose(2, 0, 1) + levels[:, None, None] * np.sqrt(stack.offsets.variance)
        return stack.likelihood.in_targets(f)

    return of_rows


def draws_of(model: Model, count: int, seed: int) -> Draws:
    if isinstance(model, Stack):
        return _NumPyDraws(model, _of_stack(model, count, seed), count)
    if isinstance(model, CollapsedGP):
        return _NumPyDraws(model, model.function_draws(count, seed), count)
    return _CompiledDraws(model, count, seed)
