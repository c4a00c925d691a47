"""Compiled programs, of which only the most recently used are kept.

JAX keeps a jitted function's code for every shape for as long as the function lives. A fit's programs hold about
2,000 memory maps, and Linux ends a process at 65,530. So each shape gets a function of its own, which can be let go.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any, TypeVar

import equinox as eqx
import jax

from stratagp.core.arrays import Array

Result = TypeVar("Result")
# A default fit and its predictions take 16, so six such models can take turns, as in cross-validation.
MOST_PROGRAMS = 96


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Form:
    """All of a tree but the contents of its arrays."""

    layout: jax.tree_util.PyTreeDef
    # An array's (None, shape, dtype), or another leaf's (type, value), since 1 == 1.0 == True.
    leaves: tuple[tuple[object, ...], ...]

    def filled(self, arrays: list[Array]) -> Any:
        remaining = iter(arrays)
        return self.layout.unflatten([leaf[1] if leaf[0] else next(remaining) for leaf in self.leaves])


def _taken_apart(tree: object) -> tuple[_Form, list[Array]]:
    leaves, layout = jax.tree.flatten(tree)
    forms = tuple((None, leaf.shape, leaf.dtype) if eqx.is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
    return _Form(layout, forms), [leaf for leaf, form in zip(leaves, forms, strict=True) if not form[0]]


@lru_cache(maxsize=MOST_PROGRAMS)
def _program(function: Callable[..., object], bound: _Form, given: _Form) -> Callable[..., tuple[_Form, list[Array]]]:
    def program(bound_arrays: list[Array], given_arrays: list[Array]) -> tuple[_Form, list[Array]]:
        arguments, keywords = given.filled(given_arrays)
        return _taken_apart(function(*bound.filled(bound_arrays), *arguments, **keywords))

    program.__name__ = getattr(function, "__name__", "program")
    return jax.jit(program)


def compiled(function: Callable[..., Result], *bound: object) -> Callable[..., Result]:
    """Like `eqx.filter_jit`: arrays are traced, and a change in anything else compiles anew.

    `bound` are the first arguments of every call. They are taken apart once, which for a model costs more than
    predicting one row.
    """
    bound_form, bound_arrays = _taken_apart(bound)

    @wraps(function)
    def call(*arguments: object, **keywords: object) -> Result:
        given_form, given_arrays = _taken_apart((arguments, keywords))
        form, arrays = _program(function, bound_form, given_form)(bound_arrays, given_arrays)
        return form.filled(arrays)

    return call
