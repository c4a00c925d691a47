"""Precision, threads and devices. Only `use_cpus` changes anything beyond the call that it is in."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import ThreadpoolController

from stratagp.common.errors import InputError, StrataGPError

Result = TypeVar("Result")


def use_cpus(count: int | None = None) -> int:
    """Spread each training step over `count` CPU cores (default: all, up to 16), and return that count.

    JAX fixes its devices for the whole process, so call this before anything else computes with JAX.
    """
    if count is None:
        available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        count = min(available or 1, 16)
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
    return count


@contextmanager
def precision(dtype: DTypeLike) -> Iterator[None]:
    """Compute in float32 or float64 inside the block, with true float32 products on GPUs too."""
    with jax.enable_x64(np.dtype(dtype) == np.float64), jax.default_matmul_precision("highest"):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (JAX calls SciPy's LAPACK, which must be loaded to be found.)

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After each LAPACK call, OpenBLAS's idle threads spin against XLA's, so one thread is faster."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


def interruptibly(compute: Callable[[], Result], dtype: DTypeLike) -> Result:
    """Run `compute` on another thread, because Ctrl-C cannot reach one that is compiling or inside XLA."""

    def run() -> Result:
        with precision(dtype):
            return jax.block_until_ready(compute())

    worker = ThreadPoolExecutor(1)
    future = worker.submit(run)
    worker.shutdown(wait=False)
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
