"""Process-wide settings that the commands make for speed, and that a library should not impose on its callers."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import stratagp
from stratagp.cli.signals import unwind_from_now_on

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def _keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse.

    By default it returns each large temporary array to the system, and the next one then pays for page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, megabytes in {_TRIM_THRESHOLD: 256, _TOP_PAD: 64, _MMAP_THRESHOLD: 32}.items():
            ctypes.CDLL(None).mallopt(setting, megabytes * 2**20)


@contextmanager
def _lasting_objects(module: str) -> Iterator[None]:
    """Pause the garbage collector within the block, and exempt the objects that it made from later collections.

    The block imports modules, which last until the end. Scanning them would take 7% of the time of a small fit.
    """
    is_first = module not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
        gc.enable()


def start_runtime(trains: bool = True) -> None:
    """Set up the cache, the memory allocator, the cores and signal handling, before a command trains or writes."""
    module = "stratagp.estimators.fitters" if trains else "stratagp.fitted.opening"
    with _lasting_objects(module):
        stratagp.use_cache()
        _keep_freed_memory()
        if trains:
            stratagp.use_cpus()
        # Import this first, because once signals raise exceptions, Ctrl-C has to wait for an import to finish.
        import_module(module)
    unwind_from_now_on()
