"""Detecting a forked process in which Polars would hang.

A fork inherits the locks of its parent's threads, but not the threads that would release them.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from stratagp.common.errors import StrataGPError

FORKED = (
    "This process was forked from one that had already read a table, fitted or predicted, and would hang. Start "
    'workers with multiprocessing.get_context("spawn") or joblib, or fork before the first use of a table or a model.'
)
_WORKER_NAME = re.compile(r"polars-\d+|async-executor")
# The ID of the process in which Polars' worker threads may have started.
_workers_pid: int | None = None


def before_using_polars() -> None:
    """Record that this process uses Polars, and raise an error if it is a fork of one that already did."""
    global _workers_pid
    _workers_pid = _workers_pid or os.getpid()
    if _workers_pid != os.getpid():
        raise StrataGPError(FORKED)


def _notice_workers() -> None:
    """Just before a fork, record whether the user's own code has started Polars' threads.

    This reads the threads' names from /proc, so it works only on Linux, which is where forking is usual.
    """
    global _workers_pid
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has just ended.
            if _WORKER_NAME.match(name.read_text(errors="replace")):
                _workers_pid = _workers_pid or os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_notice_workers)
