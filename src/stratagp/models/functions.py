"""Whole functions drawn from a fitted model."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, pad_rows, row_blocks
from stratagp.core.compilation import compiled
from stratagp.core.runtime import one_blas_thread, precision
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models.base import Model
from stratagp.models.emulator import Emulator
from stratagp.models.pooled import PooledGP
from stratagp.models.predictor import Predictor

Rows = Float[Array, "rows width"]
Values = Float[Array, "draws rows outputs"]
# A pool's shift, and then the directions of its disagreement. For slopes, their own follow in a last axis.
Departures = Float[Array, "rows outputs _ *slopes"]
_BLOCK_PATCHES = 256
_BLOCK_DRAWS = 16
_EMULATOR_ROWS = 1024
_SLOPE_STEP = 1e-5
_prepare = compiled(lambda model: model.prepare())


def _one_draw(model: Model, x: Rows, pool: Departures | None, key: Array) -> Float[Array, "rows outputs"]:
    f = model.function_values(x, key)
    if pool is not None:
        # Layers fold small numbers into the key.
        f += pool[..., 0] + jnp.sum(
            pool[..., 1:] * jax.random.normal(jax.random.fold_in(key, 1000), pool[0, :, 1:].shape), 2
        )
    return model.likelihood.probabilities_given(f) if isinstance(model.likelihood, ClassLikelihood) else f


def _one_draws_slopes(model: Model, x: Rows, pool: Departures | None, key: Array) -> Float[Array, "rows outputs width"]:
    def total(rows: Rows) -> Array:
        moved = None if pool is None else pool[..., 0] + jnp.einsum("rokw,rw->rok", pool[..., 1:], rows - x)
        # Rows do not affect each other, so one backward pass gives the slopes of them all.
        return _one_draw(model, rows, moved, key).sum(axis=0)

    return jax.jacrev(total)(x).transpose(1, 0, 2)


@compiled
def _block(
    function: Callable[..., Array], model: Model, x: Rows, pool: Departures | None, seed: Array, first: Array
) -> Array:
    key = jax.random.key(seed)
    return jax.lax.map(
        lambda index: function(model, x, pool, jax.random.fold_in(key, index)), first + jnp.arange(_BLOCK_DRAWS)
    )


def _differences(function: Callable[[Rows], Array], x: Rows) -> list[Array]:
    """The slope in each input of what is computed outside JAX."""
    return [(function(x + step) - function(x - step)) / (2 * _SLOPE_STEP) for step in _SLOPE_STEP * np.eye(x.shape[1])]


class Draws:
    """Draws of f, or of a classifier's probabilities, for a model's own inputs. Draw i does not depend on `count`."""

    def __init__(self, model: Model, count: int, seed: int) -> None:
        self.count, self.seed, self.predictor = count, seed, Predictor(model)
        self.block_rows = max(_BLOCK_PATCHES // model.patches_per_row, 8)
        with precision(np.float64), one_blas_thread():
            self.model = jax.device_get(_prepare(self.predictor.layers))

    def _departures(self, x: Rows) -> Departures:
        shift, disagreement = self.predictor.departures(x)
        return np.concatenate([shift[..., None], disagreement], axis=2)

    def _departures_and_slopes(self, x: Rows) -> Departures:
        return np.stack([self._departures(x), *_differences(self._departures, x)], axis=3)

    def _over_blocks(
        self, function: Callable[..., Array], pooling: Callable[[Rows], Departures], x: Rows
    ) -> np.ndarray:
        # Each block pays for the inducing points again, so many rows get larger ones.
        size = self.block_rows * (4 if len(x) >= 4 * self.block_rows else 1)

        def of_rows(rows: Rows) -> np.ndarray:
            pool = pad_rows(pooling(rows), size) if isinstance(model, PooledGP) else None
            padded, firsts = pad_rows(rows, size), np.arange(0, self.count, _BLOCK_DRAWS)
            parts = [_block(function, model, padded, pool, np.array(self.seed), np.array(first)) for first in firsts]
            return np.concatenate(parts)[: self.count, : len(rows)]

        with precision(np.float64):
            model = jax.tree.map(lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, self.model)
            parts = [of_rows(x[block]) for block in row_blocks(len(x), size)]
        if not np.isfinite(results := np.concatenate(parts, axis=1)).all():
            raise InputError("A function draw is not finite. Check the units of the inputs.")
        return results

    def values(self, x: Rows) -> Values:
        return self._over_blocks(_one_draw, self._departures, x)

    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        return self._over_blocks(_one_draws_slopes, self._departures_and_slopes, x)


class EmulatorDraws:
    def __init__(self, model: Emulator, count: int, seed: int) -> None:
        self.count, self._of_rows = count, model.function_draws(count, seed)

    def values(self, x: Rows) -> Values:
        return np.concatenate([self._of_rows(x[block]) for block in row_blocks(len(x), _EMULATOR_ROWS)], axis=1)

    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        return np.stack(_differences(self.values, x), axis=3)


def draws_of(model: Model, count: int, seed: int) -> Draws | EmulatorDraws:
    return EmulatorDraws(model, count, seed) if isinstance(model, Emulator) else Draws(model, count, seed)
