"""The settings of the whole process, which a command may make and the library may not."""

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
    """glibc would hand each large temporary array back to the system, and the next would fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting, megabytes in {_TRIM_THRESHOLD: 256, _TOP_PAD: 64, _MMAP_THRESHOLD: 32}.items():
            ctypes.CDLL(None).mallopt(setting, megabytes * 2**20)


@contextmanager
def _lasting_objects(module: str) -> Iterator[None]:
    """Modules live until the end, and the garbage collector would spend 7% of a small fit on looking through them."""
    is_first = module not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
        gc.enable()


def start_runtime(trains: bool = True) -> None:
    """A command calls this before it trains or writes."""
    module = "stratagp.estimators.fitters" if trains else "stratagp.fitted.opening"
    with _lasting_objects(module):
        stratagp.use_cache()
        _keep_freed_memory()
        if trains:
            stratagp.use_cpus()
        import_module(module)  # Now, since from here on Ctrl-C waits for an import to end.
    unwind_from_now_on()
