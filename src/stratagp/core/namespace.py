"""Array functions that use JAX for JAX's arrays, and otherwise NumPy, which needs no compilation."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from operator import add
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from stratagp.core.arrays import Array
from stratagp.core.lazy_jax import loaded_jax
from stratagp.core.parts import map_leaves

Result = TypeVar("Result")


def in_jax(*values: object) -> bool:
    """Whether any value, or any item of a list or tuple among them, is a JAX array or is being traced."""
    for value in values:
        # The commonest types are ruled out first, since a small prediction asks this hundreds of times.
        if type(value) in (np.ndarray, float, int):
            continue
        jax = loaded_jax()
        if jax and (in_jax(*value) if isinstance(value, list | tuple) else isinstance(value, jax.Array)):
            return True
    return False


class _Namespace:
    """Each function of a module such as `numpy`. It calls JAX's version if any positional argument is JAX's."""

    def __init__(self, plain: str, traceable: str) -> None:
        self._plain, self._traceable = plain, traceable

    def of(self, *values: object) -> ModuleType:
        """Return the module that suits `values`, for functions that take no array, such as `eye`."""
        return import_module(self._traceable if in_jax(*values) else self._plain)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        plain = getattr(self.of(), name)

        def function(*arguments: object, **keywords: object) -> Any:
            chosen = getattr(import_module(self._traceable), name) if in_jax(*arguments) else plain
            return chosen(*arguments, **keywords)

        setattr(self, name, function)
        return function


xp = _Namespace("numpy", "jax.numpy")
special = _Namespace("scipy.special", "jax.scipy.special")


def stop_gradient(array: Array) -> Array:
    return import_module("jax.lax").stop_gradient(array) if in_jax(array) else array


def sine(angles: Array) -> Array:
    """Return the sines of the angles.

    For a large float64 array they are computed from tan(angle / 2), because NumPy vectorises the tangent but not the
    sine.
    """
    if not (isinstance(angles, np.ndarray) and angles.dtype == np.float64 and angles.size > 512):
        return xp.sin(angles)
    tangents = np.tan(0.5 * angles)
    denominators = tangents * tangents
    denominators += 1
    tangents /= denominators
    tangents *= 2
    return tangents


def softmax(logits: Array, axis: int) -> Array:
    odds = xp.exp(logits - stop_gradient(xp.max(logits, axis=axis, keepdims=True)))
    return odds / xp.sum(odds, axis=axis, keepdims=True)


def mapped(function: Callable[[Array], Result], array: Array) -> Result:
    """Apply `function` to one slice of `array` at a time, along the first axis, and stack the results."""
    if in_jax(array):
        return import_module("jax.lax").map(function, array)
    return map_leaves(lambda *parts: xp.stack(parts), *map(function, array))


def summed(function: Callable[[Array], Result], indices: Array) -> Result:
    """Sum `function(index)` over the indices. In JAX, the gradient recomputes each term to save memory."""
    if not in_jax(indices):
        return reduce(lambda total, part: map_leaves(add, total, part), map(function, indices))
    import jax

    function = jax.checkpoint(function)
    zeros = jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(function, 0))
    return jax.lax.scan(lambda total, index: (jax.tree.map(add, total, function(index)), None), zeros, indices)[0]
