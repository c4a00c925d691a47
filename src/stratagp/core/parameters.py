"""The building blocks of a model. Every floating-point array in a `Part` is learnt, unless it is `Fixed`."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar, Self, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, DTypeLike

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array

Tree = TypeVar("Tree")
Kind = TypeVar("Kind")


class Part(eqx.Module):
    """An Equinox module that a model file can hold."""

    needs_jax: ClassVar[bool] = False  # even to predict. So does any part from outside this package
    # Equinox makes a tree of each bound method, which would take a third of a small step, or of one row's prediction.
    __getattribute__ = object.__getattribute__


Module = TypeVar("Module", bound=Part)


def numbers(value: object, name: str) -> Float[np.ndarray, "..."]:
    """A copy of the numbers that a user gave for a parameter, bare or `Fixed`."""
    if isinstance(value, Positive):
        raise InputError(f"{name} is not learnt, so it cannot be Positive. Give a number.")
    with suppress(TypeError, ValueError):
        if value is not None:
            return np.array(value.array if isinstance(value, Fixed) else value, np.float64)
    raise InputError(f"{name} must be a number or an array of numbers, not {value!r}.")


def whole_number(value: object, name: str, least: int) -> int:
    array = numbers(value, name)
    if array.ndim or not (least <= array < np.inf and array % 1 == 0):
        raise InputError(f"{name} must be a whole number of at least {least}, not {array}.")
    return int(array)


def positive_numbers(value: object, name: str) -> Float[np.ndarray, "..."]:
    array = numbers(value.value if isinstance(value, Positive) else value, name)
    if not np.all(np.isfinite(array) & (array > 0)):
        raise InputError(f"{name} must be positive and finite, not {array}.")
    return array


class Positive(Part):
    """A positive parameter, learnt through its logarithm."""

    log: Float[Array, "..."]

    def __init__(self, value: ArrayLike) -> None:
        self.log = np.asarray(np.log(positive_numbers(value, "A variance, lengthscale or period")))

    @classmethod
    def of(cls, value: "Given", name: str, single: bool = False) -> "Self | Fixed":
        """The parameter that a constructor's argument `name` asks for. It is learnt, unless that is `Fixed`."""
        array = positive_numbers(value, name)
        if single and array.size != 1:
            raise InputError(f"{name} must be one number, not {array}.")
        return Fixed(array) if isinstance(value, Fixed) else cls(array)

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
        self.array = numbers(value, "A Fixed value")

    @property
    def value(self) -> Float[Array, "..."]:
        return self.array if isinstance(self.array, np.ndarray) else jax.lax.stop_gradient(self.array)

    @property
    def log(self) -> Float[Array, "..."]:
        return np.asarray(np.log(self.array)) if isinstance(self.array, np.ndarray) else jnp.log(self.value)


Given: TypeAlias = ArrayLike | Positive | Fixed


def replace(part: Tree, **fields: object) -> Tree:
    """A copy of a module with some fields changed, whatever its constructor takes."""
    copy = object.__new__(type(part))
    vars(copy).update(vars(part), **fields)
    return copy


def map_parts(kind: type[Kind], change: Callable[[Kind], object], tree: Tree) -> Tree:
    """Apply `change` to every module of a kind inside `tree`."""

    def matches(node: object) -> bool:
        return isinstance(node, kind)

    return jax.tree.map(lambda node: change(node) if matches(node) else node, tree, is_leaf=matches)


def find_parts(kind: type[Kind], tree: object) -> list[Kind]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def parts_needing_jax(tree: object) -> list[Part]:
    found = []
    for part in find_parts(Part, tree):
        is_plain = type(part).__module__.startswith("stratagp.") and not part.needs_jax
        found += parts_needing_jax(list(vars(part).values())) if is_plain else [part]
    return found


def repeated(part: Module, kind: type[Positive], count: int, mismatch: str) -> Module:
    """`part`, with `count` values in each parameter of a kind, and in each `Fixed` that stands in for one."""

    def repeat(array: Array) -> Array:
        if array.shape not in ((), (1,), (count,)):
            raise InputError(f"{mismatch.format(array.size)} Give one value, which suits any number.")
        return array + np.zeros(count)

    held = {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.type == kind | Fixed}
    part = replace(part, **jax.tree.map(repeat, held))
    return map_parts(kind, lambda parameter: jax.tree.map(repeat, parameter), part)


def to_numpy(tree: Tree, dtype: DTypeLike = np.float64) -> Tree:
    """A tree with its floating-point arrays on the host, at one precision. Shared arrays stay shared."""

    def convert(leaf: Array) -> Array:
        # In the order of a file, since the order changes how products round.
        return np.asarray(leaf, dtype, order="C") if isinstance(leaf, np.ndarray) else np.array(leaf, dtype)

    return jax.tree.map(lambda leaf: convert(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)
