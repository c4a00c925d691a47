"""Precision, threads and devices. Only `use_cpus` changes anything beyond the call that it is in."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

import jax
import joblib
import numpy as np
from jax._src.xla_bridge import backends_are_initialized
from numpy.typing import DTypeLike
from threadpoolctl import ThreadpoolController

from stratagp.common.errors import InputError, StrataGPError

Item = TypeVar("Item")
Result = TypeVar("Result")
_FEWEST_SHARED_ITEMS = 3
_BLAS_LOCK = threading.Lock()
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
# The process in which JAX was first seen running.
_jax_pid: int | None = None
_chosen_cpus: int | None = None


def default_cpus() -> int:
    chosen = os.environ.get("STRATAGP_CPUS")
    if chosen and not (chosen.isdecimal() and int(chosen)):
        raise InputError(f"STRATAGP_CPUS must be a whole number from 1 up, not {chosen!r}.")
    # Unlike os, joblib knows a container's quota.
    return int(chosen) if chosen else min(joblib.cpu_count(), 16)


def use_cpus(count: int | None = None) -> int:
    """Spread training and prediction over `count` CPU cores, and return that count.

    The default is STRATAGP_CPUS, or else all that the process may use, up to 16. JAX fixes its devices for the whole
    process, so call this before anything else computes with JAX.
    """
    global _chosen_cpus
    count = default_cpus() if count is None else count
    if count < 1:
        raise InputError(f"use_cpus needs at least 1 core, not {count}.")
    if jax.config.values["jax_num_cpu_devices"] != count:
        try:
            jax.config.update("jax_num_cpu_devices", count)
        except RuntimeError:
            if len(jax.devices("cpu")) != count:
                raise StrataGPError(
                    "use_cpus() came too late: JAX has already started. Call it before any fit or prediction."
                ) from None
        os.environ.setdefault("PJRT_NPROC", str(count))
    _chosen_cpus = count
    return count


def check_not_forked() -> None:
    """A fork copies JAX's locks but not its threads, so the child would wait for ever."""
    global _jax_pid
    if _jax_pid is None and backends_are_initialized():
        _jax_pid = os.getpid()
    if _jax_pid not in (None, os.getpid()):
        raise StrataGPError(
            "This process was forked from one that had already fitted or predicted, and JAX cannot run in it. Start "
            'workers with multiprocessing.get_context("spawn") or joblib, or fork before the first use of a model.'
        )


@cache
def backend() -> str:
    """The kind of JAX's devices. If this starts JAX, a GPU's memory is taken only as it is needed."""
    is_unset = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        return jax.default_backend()
    finally:
        if is_unset:
            del os.environ[_PREALLOCATE]


def n_local_devices() -> int:
    backend()
    return jax.local_device_count()


@contextmanager
def precision(dtype: DTypeLike) -> Iterator[None]:
    """Compute in float32 or float64 inside the block, with true float32 products on GPUs too."""
    check_not_forked()
    backend()
    with jax.enable_x64(np.dtype(dtype) == np.float64), jax.default_matmul_precision("highest"):
        yield
    check_not_forked()  # The block may have started JAX.


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (JAX calls SciPy's LAPACK, which must be loaded to be found.)

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After each LAPACK call, OpenBLAS's idle threads spin against XLA's, so one thread is faster."""
    with ExitStack() as held:
        # The setting is the process's. A second thread would take the first one's limit for the value to restore.
        if _BLAS_LOCK.acquire(blocking=False):
            held.callback(_BLAS_LOCK.release)
            held.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


def on_all_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The first item goes alone, so that it can fill any caches."""
    with one_blas_thread():
        results = [function(item) for item in items[:1]]
        if len(items) < _FEWEST_SHARED_ITEMS or (count := _chosen_cpus or default_cpus()) == 1:
            return results + [function(item) for item in items[1:]]
        with ThreadPoolExecutor(count) as workers:
            return results + list(workers.map(function, items[1:]))


def interruptibly(compute: Callable[[], Result], dtype: DTypeLike | None) -> Result:
    """Run `compute` on another thread, because Ctrl-C cannot reach one that is compiling or inside XLA.

    With no `dtype`, JAX is not started.
    """

    def run() -> Result:
        with nullcontext() if dtype is None else precision(dtype):
            return jax.block_until_ready(compute())

    worker = ThreadPoolExecutor(1)
    future = worker.submit(run)
    worker.shutdown(wait=False)
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
