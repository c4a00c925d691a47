"""Compiling functions with JAX, while keeping only the most recently used programs.

JAX keeps a jitted function's code for every shape for as long as the function exists. One fit's programs hold about
2,000 memory maps, and Linux allows a process 65,530. So each shape gets a function of its own, which can be discarded.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from importlib import import_module
from typing import Any, Literal, TypeVar

import numpy as np

from stratagp.core.arrays import Array
from stratagp.core.lazy_jax import when_jax_loads
from stratagp.core.parameters import parts_needing_jax
from stratagp.core.parts import leaves_of
from stratagp.core.runtime import backend, pick_device

Result = TypeVar("Result")
# One fit with its predictions needs up to 16 programs, so several models can be used in turn without compiling again.
MOST_PROGRAMS = 96
# Compared with "full", "light" compiles 2.5 times as fast and runs 15% slower, and "least" compiles 5.5 times as fast
# and runs 2.5 times as slowly.
Effort = Literal["least", "light", "full"]
Options = tuple[tuple[str, Any], ...]
_QUICKER_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_llvm_disable_expensive_passes": True}
# XLA would time many versions of each matrix product, for 30 s or more. These leave the products to cuBLAS.
_GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# With fewer numbers than this, NumPy finishes in about the time that compiling for an accelerator would take.
_FEWEST_ACCELERATED_NUMBERS = 2**21


@dataclass(frozen=True)
class _Form:
    """A hashable description of a pytree, with everything except the values in its arrays."""

    layout: Any  # A PyTreeDef.
    # (None, shape, dtype) for an array, and (type, value) for any other leaf. The type tells 1, 1.0 and True apart.
    leaves: tuple[tuple[object, ...], ...]

    def filled(self, arrays: list[Array]) -> Any:
        """Rebuild the pytree with these arrays."""
        remaining = iter(arrays)
        return self.layout.unflatten([leaf[1] if leaf[0] else next(remaining) for leaf in self.leaves])


when_jax_loads(lambda: import_module("jax.tree_util").register_static(_Form))


def _taken_apart(tree: object) -> tuple[_Form, list[Array]]:
    """Split a pytree into its hashable description and its arrays."""
    import jax

    arrays = (np.ndarray, np.generic, jax.Array)
    leaves, layout = jax.tree.flatten(tree)
    forms = tuple((None, leaf.shape, leaf.dtype) if isinstance(leaf, arrays) else (type(leaf), leaf) for leaf in leaves)
    return _Form(layout, forms), [leaf for leaf, form in zip(leaves, forms, strict=True) if not form[0]]


@cache
def _options(effort: Effort, platform: str) -> Options:
    """Return the compiler's options for a platform, without any that this version of XLA does not know."""
    import jax

    wanted: dict[str, Any] = _GPU_OPTIONS if platform == "gpu" else {}
    if platform == "cpu" and effort != "full":
        wanted = {"xla_backend_optimization_level": int(effort == "light"), **_QUICKER_TO_COMPILE}
    options = {}
    for name, value in wanted.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None).lower().compile({name: value})
            options[name] = value
    return tuple(options.items())


@lru_cache(maxsize=MOST_PROGRAMS)
def _program(
    function: Callable[..., object], options: Options, bound: _Form, given: _Form
) -> Callable[..., tuple[_Form, list[Array]]]:
    """Return a new jitted function for arguments of exactly these forms. Evicting it from the cache frees its code."""
    import jax

    def program(bound_arrays: list[Array], given_arrays: list[Array]) -> tuple[_Form, list[Array]]:
        arguments, keywords = given.filled(given_arrays)
        return _taken_apart(function(*bound.filled(bound_arrays), *arguments, **keywords))

    program.__name__ = getattr(function, "__name__", "program")
    return jax.jit(program, compiler_options=dict(options))


def compiled(function: Callable[..., Result], *bound: object, effort: Effort = "light") -> Callable[..., Result]:
    """Compile a function as `eqx.filter_jit` does: arrays are traced, and any other change compiles it again.

    `bound` are leading arguments for every call, as in `functools.partial`. They are flattened only once, because
    flattening a model takes longer than predicting one row.
    """
    # This is put off until the first call, so that decorating a function does not import JAX.
    bound_parts = cache(lambda: _taken_apart(bound))

    @wraps(function)
    def call(*arguments: object, **keywords: object) -> Result:
        bound_form, bound_arrays = bound_parts()
        given_form, given_arrays = _taken_apart((arguments, keywords))
        form, arrays = _program(function, _options(effort, backend()), bound_form, given_form)(
            bound_arrays, given_arrays
        )
        return form.filled(arrays)

    return call


def needs_compiling(tree: object) -> bool:
    """Return whether JAX should do the work on a model, because a part of it needs JAX or there is an accelerator."""
    return bool(parts_needing_jax(tree)) or pick_device() is not None


def one_off(function: Callable[..., Result]) -> Callable[..., Result]:
    """Decorate a function that is called too seldom to be worth compiling.

    It runs in NumPy, unless a part among its arguments needs JAX, or they are large and there is an accelerator.
    """

    @wraps(function)
    def call(*arguments: object) -> Result:
        is_large = sum(getattr(leaf, "size", 0) for leaf in leaves_of(arguments)) >= _FEWEST_ACCELERATED_NUMBERS
        if needs_compiling(arguments) if is_large else parts_needing_jax(arguments):
            return compiled(function)(*arguments)
        with np.errstate(all="ignore"):
            return function(*arguments)

    return call
