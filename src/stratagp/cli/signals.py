"""Ctrl-C and SIGTERM always end a command, with 130 and 143.

An exception alone would not do: imports turn it into other errors, and garbage collection drops it. So a signal ends
the process on the spot while there is nothing to save or clear away, and later is raised only where it will travel.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType, SimpleNamespace

# Wrappers such as `timeout` send a signal twice, and the second must not cut the clearing up short.
_ECHO_SECONDS = 1.0
_state = SimpleNamespace(unwinds=False, received=0, deaf_until=0.0)


def unwind_from_now_on() -> None:
    """Let a signal raise KeyboardInterrupt or SystemExit, so that a model is saved and a draft removed."""
    _state.unwinds = True


def _again_soon() -> None:
    threading.Timer(0.01, signal.raise_signal, [_state.received]).start()


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _on_signal(number: int, frame: FrameType | None) -> None:
    if not _state.unwinds:
        os._exit(128 + number)
    if time.monotonic() < _state.deaf_until:
        return
    _state.received = number
    if _is_importing(frame):
        _again_soon()
        return
    _state.deaf_until = time.monotonic() + _ECHO_SECONDS
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _on_dropped(dropped: "sys.UnraisableHookArgs") -> None:
    if _state.received and dropped.exc_type in (KeyboardInterrupt, SystemExit):
        _state.deaf_until = 0.0
        _again_soon()
    else:
        sys.__unraisablehook__(dropped)


def listen() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        # A shell's background job is meant to ignore Ctrl-C.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_signal)


@contextmanager
def handled() -> Iterator[None]:
    """For all that is left of the process."""
    listen()
    sys.unraisablehook = _on_dropped
    try:
        yield
    except BaseException as stop:
        # The outcome is settled, and a late signal must not report a written output as untouched.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        code = 128 + _state.received if _state.received else isinstance(stop, SystemExit) and stop.code
        if not code:
            raise
        with suppress(OSError):
            sys.stdout.flush()
        # An ordinary exit would wait for a thread that may be compiling, or for other processes.
        os._exit(code if isinstance(code, int) else 1)
