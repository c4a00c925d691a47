"""Making sure that Ctrl-C and SIGTERM always end a command, with the exit codes 130 and 143.

Raising an exception is not enough: an import turns it into another error, and the garbage collector discards it. So
while there is nothing to save or clean up, a signal ends the process at once. After that it raises an exception, and is
sent again if that cannot propagate.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType, SimpleNamespace

# Programs such as `timeout` send a signal twice. For this long, a second one is ignored, so that clean-up can finish.
_ECHO_SECONDS = 1.0
_state = SimpleNamespace(unwinds=False, received=0, ignore_until=0.0)


def unwind_from_now_on() -> None:
    """From now on, let a signal raise KeyboardInterrupt or SystemExit, so that saving and clean-up can run."""
    _state.unwinds = True


def _again_soon() -> None:
    """Send the received signal again in a moment."""
    threading.Timer(0.01, signal.raise_signal, [_state.received]).start()


def _is_importing(frame: FrameType | None) -> bool:
    """Return whether any frame on the stack is importing a module."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Exit at once, raise an exception, or put the signal off until an import has finished."""
    if not _state.unwinds:
        os._exit(128 + number)
    if time.monotonic() < _state.ignore_until:
        return
    _state.received = number
    if _is_importing(frame):
        _again_soon()
        return
    _state.ignore_until = time.monotonic() + _ECHO_SECONDS
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _on_dropped(dropped: "sys.UnraisableHookArgs") -> None:
    """Send the signal again if Python discarded its exception, as it does inside a finaliser."""
    if _state.received and dropped.exc_type in (KeyboardInterrupt, SystemExit):
        _state.ignore_until = 0.0
        _again_soon()
    else:
        sys.__unraisablehook__(dropped)


def listen() -> None:
    """Install the handler for Ctrl-C and SIGTERM, unless the signal is being ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        # A shell's background job is meant to ignore Ctrl-C.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_signal)


@contextmanager
def handled() -> Iterator[None]:
    """Handle signals from here to the end of the process. If the block fails, exit at once with the right code."""
    listen()
    sys.unraisablehook = _on_dropped
    try:
        yield
    except BaseException as stop:
        # The command has ended, so ignore signals: a late one would report failure although the output was written.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        code = 128 + _state.received if _state.received else isinstance(stop, SystemExit) and stop.code
        if not code:
            raise
        with suppress(OSError):
            sys.stdout.flush()
        # An ordinary exit would wait for a thread that may be compiling, or for other processes.
        os._exit(code if isinstance(code, int) else 1)
