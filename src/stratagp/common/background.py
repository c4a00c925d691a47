"""Work that overlaps with its consumer's."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items. Another thread makes the next one while the last is in use."""
    # Each item is boxed, so that None can mark the end.
    source = ((item,) for item in items)
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(lambda: next(source, None))
        while box := coming.result():
            coming = worker.submit(lambda: next(source, None))
            yield box[0]
