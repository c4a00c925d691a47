"""A model's parameters, and functions that find and change its parts.

Every floating-point array in a `Part` is learnt, unless it is `Fixed`.
"""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeAlias, TypeVar

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, DTypeLike

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.namespace import in_jax, stop_gradient, xp
from stratagp.core.parts import Part, Tree, assembled, fields_of, is_own, leaves_of, map_leaves

AnyPart = TypeVar("AnyPart", bound=Part)
Kind = TypeVar("Kind")


def numbers(value: object, name: str) -> Float[np.ndarray, "..."]:
    """Convert a user's value for the argument `name`, which may be `Fixed`, to a new float64 array."""
    if isinstance(value, Positive):
        raise InputError(f"{name} is not learnt, so it cannot be Positive. Give a number.")
    with suppress(TypeError, ValueError):
        if value is not None:
            return np.array(value.array if isinstance(value, Fixed) else value, np.float64)
    raise InputError(f"{name} must be a number or an array of numbers, not {value!r}.")


def whole_number(value: object, name: str, least: int) -> int:
    """Convert a user's value for the argument `name` to an int, which must be at least `least`."""
    array = numbers(value, name)
    if array.ndim or not (least <= array < np.inf and array % 1 == 0):
        raise InputError(f"{name} must be a whole number of at least {least}, not {array}.")
    return int(array)


def positive_numbers(value: object, name: str) -> Float[np.ndarray, "..."]:
    """Convert a user's value for the argument `name` to an array, which must be positive and finite."""
    array = numbers(value.value if isinstance(value, Positive) else value, name)
    if not np.all(np.isfinite(array) & (array > 0)):
        raise InputError(f"{name} must be positive and finite, not {array}.")
    return array


class Positive(Part):
    """A positive parameter, learnt through its logarithm. Read it as `.value`.

    Args:
        value: a positive number, or an array of them, from which training starts.
    """

    log: Float[Array, "..."]

    def __init__(self, value: ArrayLike) -> None:
        self.log = np.asarray(np.log(positive_numbers(value, "A variance, lengthscale or period")))

    @classmethod
    def of(cls, value: "Given", name: str, single: bool = False) -> "Self | Fixed":
        """Make the parameter for a constructor's argument `name`. It is learnt, unless `value` is `Fixed`.

        With `single`, the value must be one number.
        """
        array = positive_numbers(value, name)
        if single and array.size != 1:
            raise InputError(f"{name} must be one number, not {array}.")
        return Fixed(array) if isinstance(value, Fixed) else cls(array)

    @property
    def value(self) -> Float[Array, "..."]:
        """The parameter's current value, as an array."""
        # A NumPy array is exponentiated by NumPy, because JAX would round it to float32 outside a float64 scope.
        return xp.asarray(xp.exp(self.log))


class PerInput(Positive):
    """A positive parameter, such as a lengthscale, of which `Kernel.for_width` makes one copy for each input.

    This is automatic relevance determination (ARD). Read the parameter as `.value`.

    Args:
        value: a positive number, or one for each input, from which training starts.
    """


class Fixed(Part):
    """An array that training leaves alone. Read it as `.value`. A new value needs no new compilation.

    Args:
        value: a number, or an array of them.
    """

    array: Float[Array, "..."]

    def __init__(self, value: ArrayLike) -> None:
        self.array = numbers(value, "A Fixed value")

    @property
    def value(self) -> Float[Array, "..."]:
        """The array, through which no gradient flows."""
        return stop_gradient(self.array)

    @property
    def log(self) -> Float[Array, "..."]:
        """The logarithm of the value, so that a `Fixed` can be used wherever a `Positive` is."""
        return xp.asarray(xp.log(self.value))


Given: TypeAlias = ArrayLike | Positive | Fixed


def replace(part: Tree, **fields: object) -> Tree:
    """Copy a part with some fields changed, without calling its constructor."""
    # Copy only the declared fields, because cached values may be wrong for the new ones.
    kept = fields_of(part) if isinstance(part, Part) else vars(part)
    return assembled(type(part), (kept | fields).items())


def map_parts(kind: type[Kind], change: Callable[[Kind], object], tree: Tree) -> Tree:
    """Apply `change` to every part of a kind inside `tree`."""

    def matches(node: object) -> bool:
        return isinstance(node, kind)

    return map_leaves(lambda node: change(node) if matches(node) else node, tree, is_leaf=matches)


def find_parts(kind: type[Kind], tree: object) -> list[Kind]:
    """List the outermost parts of a kind inside `tree`."""
    nodes = leaves_of(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def parts_needing_jax(tree: object) -> list[Part]:
    """List the parts inside `tree` that cannot predict in NumPy: those that set `needs_jax`, and users' own."""
    found = []
    for part in find_parts(Part, tree):
        is_plain = is_own(type(part)) and not part.needs_jax
        found += parts_needing_jax(list(fields_of(part).values())) if is_plain else [part]
    return found


def repeated(part: AnyPart, kind: type[Positive], count: int, mismatch: str) -> AnyPart:
    """Copy `part` with every parameter of class `kind` broadcast to `count` values, even if it is given as `Fixed`.

    `mismatch` is the error message for a parameter of another size, with {} in place of that size.
    """

    def repeat(array: Array) -> Array:
        if array.shape not in ((), (1,), (count,)):
            raise InputError(f"{mismatch.format(array.size)} Give one value, which suits any number.")
        return array + np.zeros(count)

    held = {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.type == kind | Fixed}
    part = replace(part, **map_leaves(repeat, held))
    return map_parts(kind, lambda parameter: map_leaves(repeat, parameter), part)


def to_numpy(tree: Tree, dtype: DTypeLike = np.float64) -> Tree:
    """Convert a tree's floating-point arrays to NumPy arrays of one dtype, copying only where that is needed."""

    def convert(leaf: Array) -> Array:
        # Use C order, as a model file does, because the memory layout changes how matrix products round.
        return np.asarray(leaf, dtype, order="C") if isinstance(leaf, np.ndarray) else np.array(leaf, dtype)

    def is_floating(leaf: Array) -> bool:
        is_array = isinstance(leaf, np.ndarray | np.generic) or in_jax(leaf)
        return is_array and getattr(leaf.dtype, "kind", None) == "f"  # The dtype of a JAX random key has no `kind`.

    return map_leaves(lambda leaf: convert(leaf) if is_floating(leaf) else leaf, tree)
