"""Collecting data warnings, so that they go into the response to their request and not into the server's log."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stratagp.common.errors import DataWarning

# Python's warning filters belong to the whole process, so only one thread at a time may replace them.
_LOCK = threading.Lock()


@contextmanager
def data_warnings() -> Iterator[list[str]]:
    """Yield a list that, once the block has ended, holds the text of each DataWarning raised in it."""
    texts: list[str] = []
    with _LOCK, warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        yield texts
    texts += dict.fromkeys(str(each.message) for each in caught if issubclass(each.category, DataWarning))
