"""Producing the next item of an iterable in the background."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the same items, while another thread already produces the next one."""
    # Each item is wrapped in a tuple, so that None can mark the end.
    source = ((item,) for item in items)
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(lambda: next(source, None))
        while box := coming.result():
            coming = worker.submit(lambda: next(source, None))
            yield box[0]
