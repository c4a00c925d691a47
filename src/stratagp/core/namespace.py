"""Array code that runs in JAX on JAX's arrays, and else in NumPy, where no shape costs a compilation."""

from collections.abc import Callable
from functools import reduce
from operator import add
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from stratagp.core.arrays import Array

Result = TypeVar("Result")


def in_jax(*values: object) -> bool:
    return any(in_jax(*value) if isinstance(value, list | tuple) else isinstance(value, jax.Array) for value in values)


class _Namespace:
    """Each function of `jax.numpy`, or of `numpy` if no argument is JAX's."""

    @staticmethod
    def of(*values: object) -> ModuleType:
        """For functions that take no array, such as `eye`."""
        return jnp if in_jax(*values) else np

    def __getattr__(self, name: str) -> Callable[..., Any]:
        plain, traceable = getattr(np, name), getattr(jnp, name)

        def function(*arguments: object, **keywords: object) -> Any:
            return (traceable if in_jax(*arguments) else plain)(*arguments, **keywords)

        setattr(self, name, function)
        return function


xp = _Namespace()


def stop_gradient(array: Array) -> Array:
    return jax.lax.stop_gradient(array) if in_jax(array) else array


def softmax(logits: Array, axis: int) -> Array:
    odds = xp.exp(logits - stop_gradient(xp.max(logits, axis=axis, keepdims=True)))
    return odds / xp.sum(odds, axis=axis, keepdims=True)


def mapped(function: Callable[[Array], Result], array: Array) -> Result:
    """The results for each slice of `array`, stacked. One slice is worked on at a time."""
    if in_jax(array):
        return jax.lax.map(function, array)
    return jax.tree.map(lambda *parts: xp.stack(parts), *map(function, array))


def summed(function: Callable[[Array], Result], indices: Array) -> Result:
    """The sum of the results for each index. A gradient keeps none of their intermediate values."""
    if not in_jax(indices):
        return reduce(lambda total, part: jax.tree.map(add, total, part), map(function, indices))
    function = jax.checkpoint(function)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, 0))
    return jax.lax.scan(lambda total, index: (jax.tree.map(add, total, function(index)), None), zeros, indices)[0]
