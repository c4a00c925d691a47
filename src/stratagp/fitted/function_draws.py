"""What `sample_functions` returns: function draws in the user's own units."""

from typing import Any

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.lazy_jax import loaded_jax
from stratagp.core.runtime import check_not_forked
from stratagp.fitted.model import FittedModel
from stratagp.models.functions import draws_of


class Functions:
    """Whole functions drawn from a fitted model, which `sample_functions` returns.

    Call the object on inputs to evaluate all of the functions. They are the same on every call, and `len` gives their
    number. `gradients` gives their slopes, and `jax.grad` also works.
    """

    def __init__(self, fitted: FittedModel, count: int, seed: int) -> None:
        self._fitted, self._count, self._seed = fitted, count, seed
        self._draws = draws_of(fitted.model, count, seed)
        self._encoder, self._scale = fitted.inputs, fitted.latent_scale

    def __reduce__(self) -> tuple[type, tuple[FittedModel, int, int]]:
        """Pickle the model and the seed, which reproduce the draws. The draws themselves are closures."""
        return Functions, (self._fitted, self._count, self._seed)

    def __len__(self) -> int:
        return self._draws.count

    def __call__(self, X: Any) -> Float[Array, "functions rows *outputs"]:
        """Evaluate every function at every row.

        Args:
            X: raw inputs, with the columns that the model was fitted on.

        Returns:
            The values in the target's units, of shape (functions, rows). There is a last axis for several targets, or
                for a classifier's probabilities.
        """
        check_not_forked()
        if (jax := loaded_jax()) and isinstance(X, jax.core.Tracer):
            return self._traced(X)
        values = self._scale.clipped(self._scale.to_units(self._draws.values(self._encoder.transform(X))))
        return values[..., 0] if values.shape[2] == 1 else values

    def gradients(self, X: Any) -> Float[np.ndarray, "functions rows *outputs columns"]:
        """Compute every function's slope with respect to each column.

        Args:
            X: raw inputs, with the columns that the model was fitted on.

        Returns:
            The slopes in the user's units, of shape (functions, rows, columns), or (functions, rows, outputs, columns)
                for several outputs. A column of text or dates has the slope NaN.
        """
        check_not_forked()
        x = self._encoder.transform(X)
        values = self._scale.to_units(z := self._draws.values(x))
        encoded = self._draws.slopes(x) * (self._scale.slope(z) * (self._scale.clipped(values) == values))[..., None]
        slopes = np.zeros((*encoded.shape[:3], len(self._encoder.columns)))
        for index, column in enumerate(self._encoder.columns):
            if column.features:
                slopes[..., index] = (
                    encoded[..., column.features[0]] / column.scale if column.kind == "number" else np.nan
                )
        slopes = self._encoder.in_order_of(X, slopes)
        return slopes[:, :, 0] if slopes.shape[2] == 1 else slopes

    def _traced(self, X: Float[Array, "rows columns"]) -> Array:
        """Evaluate the functions inside a JAX transformation, with a custom derivative that calls `gradients`.

        The work is done in float64 outside the caller's computation, which may be in float32.
        """
        import jax
        import jax.numpy as jnp

        def concrete(x: Array) -> np.ndarray:
            if isinstance(x, jax.core.Tracer):
                raise InputError(
                    "Function draws allow jax.grad, jvp and jacobian once, but not jit, vmap or second derivatives. "
                    "They are compiled already, and take many rows at a time."
                )
            return np.asarray(x)

        @jax.custom_jvp
        def values(x: Array) -> Array:
            return jnp.asarray(self(concrete(x)), x.dtype)

        @values.defjvp
        def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            x, tangent = concrete(primals[0]), tangents[0]
            slopes = jnp.asarray(self.gradients(x), x.dtype)
            change = jnp.einsum("fr...c,rc->fr...", slopes, tangent.reshape(len(x), -1))
            return jnp.asarray(self(x), x.dtype), change

        return values(X)
