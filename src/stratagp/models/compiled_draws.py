"""Whole functions drawn in JAX from a model that is built from layers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array, pad_rows, row_blocks
from stratagp.core.compilation import compiled
from stratagp.core.runtime import one_blas_thread, precision
from stratagp.models.base import Model
from stratagp.models.functions import Draws, Rows, Values, joined_if_finite, linked

_BLOCK_PATCHES, _FEW_ROWS = 256, 8
_BLOCK_DRAWS = 16
_prepare = compiled(lambda model: model.prepare())


def _one_draw(model: Model, x: Rows, key: Array) -> Float[Array, "rows outputs"]:
    """Evaluate the function that `key` selects, as class probabilities for a classifier."""
    return linked(model, model.function_values(x, key))


def _one_draws_slopes(model: Model, x: Rows, key: Array) -> Float[Array, "rows outputs width"]:
    """Return the gradient of `_one_draw` with respect to each row's inputs."""
    # Rows do not affect each other, so one backward pass gives the slopes of them all.
    return jax.jacrev(lambda rows: _one_draw(model, rows, key).sum(axis=0))(x).transpose(1, 0, 2)


@compiled
def _block(function: Callable[..., Array], model: Model, x: Rows, seed: Array, first: Array) -> Array:
    """Apply `function` for a fixed number of consecutive draws, starting with the draw numbered `first`."""
    key = jax.random.key(seed)
    return jax.lax.map(
        lambda index: function(model, x, jax.random.fold_in(key, index)), first + jnp.arange(_BLOCK_DRAWS)
    )


class CompiledDraws(Draws):
    """Function draws of a JAX model. They are evaluated in blocks of fixed shapes, so that little is compiled."""

    def __init__(self, model: Model, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.block_rows = max(_BLOCK_PATCHES // model.patches_per_row, _FEW_ROWS)
        with precision(np.float64), one_blas_thread():
            self.model = jax.device_get(_prepare(model))

    def _over_blocks(self, function: Callable[..., Array], x: Rows) -> np.ndarray:
        """Apply `function` to every draw and every block of rows, in float64, and join the results."""
        # Each block repeats the work on the inducing points, so a long table gets larger blocks.
        size = _FEW_ROWS if len(x) <= _FEW_ROWS else self.block_rows * (4 if len(x) >= 4 * self.block_rows else 1)

        def of_rows(rows: Rows) -> np.ndarray:
            padded, firsts = pad_rows(rows, size), np.arange(0, self.count, _BLOCK_DRAWS)
            parts = [_block(function, model, padded, np.array(self.seed), np.array(first)) for first in firsts]
            return np.concatenate(parts)[: self.count, : len(rows)]

        with precision(np.float64):
            model = jax.tree.map(lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, self.model)
            return joined_if_finite([of_rows(x[block]) for block in row_blocks(len(x), size)])

    def values(self, x: Rows) -> Values:
        return self._over_blocks(_one_draw, x)

    def slopes(self, x: Rows) -> Float[np.ndarray, "draws rows outputs width"]:
        return self._over_blocks(_one_draws_slopes, x)
