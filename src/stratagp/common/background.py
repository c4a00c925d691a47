"""Work that overlaps with its consumer's."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")


def one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items. Another thread makes the next one while the last is in use."""
    source: Any = iter(items)
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, source, source)
        while (item := coming.result()) is not source:
            coming = worker.submit(next, source, source)
            yield item
