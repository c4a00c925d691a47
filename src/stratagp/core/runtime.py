"""Floating-point precision, threads and devices. Only `use_cpus` has an effect that lasts beyond its call."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, TypeVar

import joblib
import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import ThreadpoolController

from stratagp.common.errors import InputError, StrataGPError
from stratagp.core.lazy_jax import loaded_jax, when_jax_loads

Item = TypeVar("Item")
Result = TypeVar("Result")
_FEWEST_SHARED_ITEMS = 3
_BLAS_LOCK = threading.Lock()
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_KEEPS_TO_CPU = ContextVar("keeps_to_cpu", default=False)
# The ID of the process in which JAX's threads were first seen running.
_threads_pid: int | None = None
_chosen_cpus: int | None = None


def default_cpus() -> int:
    """Return STRATAGP_CPUS if it is set, and otherwise the number of usable cores, up to 16."""
    chosen = os.environ.get("STRATAGP_CPUS")
    if chosen and not (chosen.isdecimal() and int(chosen)):
        raise InputError(f"STRATAGP_CPUS must be a whole number from 1 up, not {chosen!r}.")
    # Unlike os.cpu_count, joblib respects a container's CPU quota.
    return int(chosen) if chosen else min(joblib.cpu_count(), 16)


def _set_cpu_devices(count: int) -> None:
    """Make JAX treat the CPU as `count` devices, or raise an error if it has already started with another number."""
    import jax

    if jax.config.values["jax_num_cpu_devices"] != count:
        try:
            jax.config.update("jax_num_cpu_devices", count)
        except RuntimeError:
            if len(jax.devices("cpu")) != count:
                raise StrataGPError(
                    "use_cpus() came too late: JAX has already started. Call it before any fit or prediction."
                ) from None
        os.environ.setdefault("PJRT_NPROC", str(count))


def use_cpus(count: int | None = None) -> int:
    """Spread training and prediction over several CPU cores.

    JAX fixes its devices for the whole process, so call this before anything else computes with JAX.

    Args:
        count: the number of cores. The default is the environment variable STRATAGP_CPUS, or else all cores that the
            process may use, up to 16.

    Returns:
        The number of cores that will be used.
    """
    global _chosen_cpus
    count = default_cpus() if count is None else count
    if count < 1:
        raise InputError(f"use_cpus needs at least 1 core, not {count}.")
    when_jax_loads(partial(_set_cpu_devices, count))
    _chosen_cpus = count
    return count


def check_not_forked() -> None:
    """Raise an error in a fork of a process that had started JAX.

    Such a fork inherits the locks of JAX's threads without the threads, so it would hang.
    """
    global _threads_pid
    jax = loaded_jax()
    if _threads_pid is None and jax and jax._src.xla_bridge.backends_are_initialized():
        _threads_pid = os.getpid()
    if _threads_pid not in (None, os.getpid()):
        raise StrataGPError(
            "This process was forked from one that had already fitted or predicted, and would hang. Start "
            'workers with multiprocessing.get_context("spawn") or joblib, or fork before the first use of a model.'
        )


@cache
def _default_backend() -> str:
    """Start JAX, so that it takes a GPU's memory only as it is needed, and return the kind of its default devices."""
    import jax

    is_unset = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        return jax.default_backend()
    finally:
        if is_unset:
            del os.environ[_PREALLOCATE]


def backend() -> str:
    """Start JAX, and return the kind of device on which it is to compute: "cpu", "gpu" or "tpu"."""
    default = _default_backend()
    return "cpu" if _KEEPS_TO_CPU.get() else default


@cache
def _has_plugin() -> bool:
    return any(map(find_spec, ("jax_plugins", "libtpu")))


def pick_device(device: str = "auto") -> Any | None:
    """Return the JAX accelerator that an estimator's `device` argument selects, or None for the CPU.

    JAX is imported only if a plugin for an accelerator is installed.
    """
    if device not in ("auto", "cpu", "gpu"):
        raise InputError(f'device must be "auto", "cpu" or "gpu", not {device!r}.')
    if device != "cpu" and _has_plugin() and (_default_backend() if device == "gpu" else backend()) != "cpu":
        import jax

        return jax.local_devices()[0]
    if device == "gpu":
        remedy = "Check its driver" if _has_plugin() else 'Install its support with pip install "stratagp[cuda]"'
        raise InputError(f'device="gpu" was asked for, but JAX finds no GPU. {remedy}, or use device="auto".')
    return None


@contextmanager
def on_device(device: str) -> Iterator[None]:
    """Make the training and compiled code inside the block run on the device that `pick_device` gives."""
    token = _KEEPS_TO_CPU.set(pick_device(device) is None)
    try:
        yield
    finally:
        _KEEPS_TO_CPU.reset(token)


def n_local_devices() -> int:
    import jax

    return jax.local_device_count(backend())


@contextmanager
def precision(dtype: DTypeLike) -> Iterator[None]:
    """Compute in float32 or float64 inside the block, with true float32 products on GPUs too."""
    import jax

    check_not_forked()
    place = nullcontext() if backend() == _default_backend() else jax.default_device(backend())
    with jax.enable_x64(np.dtype(dtype) == np.float64), jax.default_matmul_precision("highest"), place:
        yield
    check_not_forked()  # The block may have started JAX.


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (JAX calls SciPy's LAPACK, which must be loaded to be found.)

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread within the block.

    That is faster here, because OpenBLAS's idle threads keep spinning after each call and compete with XLA's.
    """
    with ExitStack() as held:
        # The limit applies to the whole process, so only one thread sets it. A second would save the first one's limit
        # as the value to restore.
        if _BLAS_LOCK.acquire(blocking=False):
            held.callback(_BLAS_LOCK.release)
            held.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


def n_cpus() -> int:
    """Return the number of cores that work is spread over."""
    return _chosen_cpus or default_cpus()


def on_all_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to the items on a pool of threads, and return the results in order.

    The first item is done alone, so that it fills any caches before the threads share them.
    """
    with one_blas_thread():
        results = [function(item) for item in items[:1]]
        if len(items) < _FEWEST_SHARED_ITEMS or (count := n_cpus()) == 1:
            return results + [function(item) for item in items[1:]]
        with ThreadPoolExecutor(count) as workers:
            return results + list(workers.map(function, items[1:]))


def awaited(future: Future[Result]) -> Result:
    """Wait for a future's result in short intervals, so that Ctrl-C can interrupt the wait.

    Ctrl-C cannot interrupt a wait without a timeout on Windows, or once Polars has installed its signal handler.
    """
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def interruptibly(compute: Callable[[], Result], dtype: DTypeLike | None) -> Result:
    """Run `compute` on another thread and wait for it, so that Ctrl-C works even while XLA compiles or computes.

    It runs at the precision `dtype`. If that is None, JAX is neither imported nor started.
    """

    def run() -> Result:
        if dtype is None:
            return compute()
        import jax

        with precision(dtype):
            return jax.block_until_ready(compute())

    worker = ThreadPoolExecutor(1)
    future = worker.submit(copy_context().run, run)
    worker.shutdown(wait=False)
    return awaited(future)
