"""Where the deep GP's functions run: in NumPy on the CPU's threads, or compiled by JAX on a GPU."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from stratagp.core.compilation import compiled
from stratagp.core.runtime import awaited, n_cpus, one_blas_thread, precision

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER, _CALLER = threading.local(), threading.local()


@cache
def _keep_scratch_memory() -> None:
    """Allocate and free one large block, which makes glibc reuse smaller freed ones and so saves page faults."""
    np.empty(31 * 2**20, np.uint8)


def _workers() -> ThreadPoolExecutor:
    """Return the calling thread's own pool, which is kept between calls. A forked process gets a new one.

    New threads for every call would take turns among glibc's memory arenas, and leave scratch memory in each of them.
    """
    if getattr(_CALLER, "made_for", None) != (wanted := (os.getpid(), n_cpus())):
        _CALLER.made_for, _CALLER.workers = wanted, ThreadPoolExecutor(n_cpus())
    return _CALLER.workers


@dataclass(frozen=True)
class Backend:
    """Runs pure functions of arrays."""

    uses_jax: bool = False

    @property
    def experts_at_once(self) -> int:
        """The number of experts in a batch: one on a CPU, so that it fits in the cache, and many on a GPU."""
        return 128 if self.uses_jax else 1

    def run(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """Return the function as this backend runs it. JAX compiles it once for each shape of its arguments."""
        if not self.uses_jax:
            return function

        def on_device(*arguments: Any) -> Result:
            with precision(np.float64):
                return compiled(function)(*arguments)

        return on_device

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply the function to the items on all cores. A nested call runs serially, since the cores are busy."""

        def quietly(item: Item) -> Result:
            if hasattr(_WORKER, "is_over") and _WORKER.is_over.is_set():
                raise CancelledError
            # A failed factorisation shows as NaN, which the caller deals with.
            with np.errstate(all="ignore"):
                return function(item)

        def in_a_worker(item: Item) -> Result:
            _WORKER.is_over = is_over
            return quietly(item)

        _keep_scratch_memory()
        items, is_over, futures = list(items), threading.Event(), []
        with one_blas_thread():
            if min(len(items), n_cpus()) < 2 or hasattr(_WORKER, "is_over"):
                return list(map(quietly, items))
            try:
                workers = _workers()
                for item in items:
                    futures.append(workers.submit(in_a_worker, item))
                return list(map(awaited, futures))
            finally:
                # After Ctrl-C or an error, this makes the workers stop before their next item, also in nested calls to
                # `map`.
                is_over.set()
                wait(futures)
