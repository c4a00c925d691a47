"""Whole functions drawn from a fitted model."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, pad_rows
from stratagp.core.compilation import compiled
from stratagp.core.runtime import one_blas_thread, precision
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models.base import Model

Rows = Float[Array, "rows width"]
Values = Float[Array, "draws rows outputs"]
_BLOCK_PATCHES = 256
_BLOCK_DRAWS = 16
_prepare = compiled(lambda model: model.prepare())


def _one_draw(model: Model, x: Rows, key: Array) -> Float[Array, "rows outputs"]:
    f = model.function_values(x, key)
    return model.likelihood.probabilities_given(f) if isinstance(model.likelihood, ClassLikelihood) else f


def _one_draws_slopes(model: Model, x: Rows, key: Array) -> Float[Array, "rows outputs width"]:
    # Rows do not affect each other, so one backward pass gives the slopes of them all.
    return jax.jacrev(lambda rows: _one_draw(model, rows, key).sum(axis=0))(x).transpose(1, 0, 2)


@compiled
def _block(function: Callable[..., Array], model: Model, x: Rows, seed: Array, first: Array) -> Array:
    key = jax.random.key(seed)
    return jax.lax.map(
        lambda index: function(model, x, jax.random.fold_in(key, index)), first + jnp.arange(_BLOCK_DRAWS)
    )


class Draws:
    """Draws of f, or of a classifier's probabilities, for a model's own inputs. Draw i does not depend on `count`."""

    def __init__(self, model: Model, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.block_rows = max(_BLOCK_PATCHES // model.patches_per_row, 8)
        with precision(np.float64), one_blas_thread():
            self.model = jax.device_get(_prepare(model))

    def _over_blocks(self, function: Callable[..., Array], x: Rows) -> np.ndarray:
        def of_rows(rows: Rows) -> np.ndarray:
            padded = pad_rows(rows, self.block_rows)
            firsts = np.arange(0, self.count, _BLOCK_DRAWS)
            parts = [_block(function, model, padded, np.array(self.seed), np.array(first)) for first in firsts]
            return np.concatenate(parts)[: self.count, : len(rows)]

        with precision(np.float64):
            model = jax.tree.map(lambda leaf: jnp.asarray(leaf) if eqx.is_array(leaf) else leaf, self.model)
            parts = [of_rows(x[start : start + self.block_rows]) for start in range(0, len(x), self.block_rows)]
        if not np.isfinite(results := np.concatenate(parts, axis=1)).all():
            raise InputError("A function draw is not finite. Check the units of the inputs.")
        return results

    def values(self, x: Rows) -> Values:
        return self._over_blocks(_one_draw, x)

    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        return self._over_blocks(_one_draws_slopes, x)
