"""The building blocks of a model. Every floating-point array in a `Part` is learnt, unless it is `Fixed`."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, DTypeLike

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array

Tree = TypeVar("Tree")


class Part(eqx.Module):
    """An Equinox module that a model file can hold."""


class Positive(Part):
    """A positive parameter, learnt through its logarithm."""

    log: Float[Array, "..."]

    def __init__(self, value: ArrayLike) -> None:
        array = np.asarray(value, np.float64)
        if not np.all(np.isfinite(array) & (array > 0)):
            raise InputError(f"A variance, lengthscale or period must be positive and finite, not {value!r}.")
        self.log = np.asarray(np.log(array))

    @property
    def value(self) -> Float[Array, "..."]:
        # NumPy keeps a stored model in float64 outside JAX's precision scope.
        return np.asarray(np.exp(self.log)) if isinstance(self.log, np.ndarray) else jnp.exp(self.log)


class PerInput(Positive):
    """A positive parameter that ARD repeats for each input, such as a lengthscale."""


class Fixed(Part):
    """An array that training leaves alone. Unlike a static field, a new value needs no new compilation."""

    array: Float[Array, "..."]

    def __init__(self, value: ArrayLike) -> None:
        self.array = np.array(value, np.float64)

    @property
    def value(self) -> Float[Array, "..."]:
        return self.array if isinstance(self.array, np.ndarray) else jax.lax.stop_gradient(self.array)


def replace(part: Tree, **fields: Any) -> Tree:
    """A copy of a module with some fields changed, whatever its constructor takes."""
    copy = object.__new__(type(part))
    vars(copy).update(vars(part), **fields)
    return copy


def map_parts(kind: type, change: Callable[[Any], Any], tree: Tree) -> Tree:
    """Apply `change` to every module of a kind inside `tree`."""

    def matches(node: Any) -> bool:
        return isinstance(node, kind)

    return jax.tree.map(lambda node: change(node) if matches(node) else node, tree, is_leaf=matches)


def find_parts(kind: type, tree: Any) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def to_numpy(tree: Tree, dtype: DTypeLike = np.float64) -> Tree:
    """Copy a tree's floating-point arrays to the host, at one precision."""
    return jax.tree.map(lambda leaf: np.array(leaf, dtype) if eqx.is_inexact_array(leaf) else leaf, tree)
