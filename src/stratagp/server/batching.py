"""Running requests that arrive together as one batch."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """A worker thread that processes, as one batch, all items that arrived while it was busy.

    It never waits for a batch to fill. Predicting eight rows costs little more than predicting one, so this multiplies
    the number of requests that a busy server can answer.
    """

    def __init__(self, compute: Callable[[list[Item]], list[Result]]) -> None:
        self._compute = compute
        self._waiting: SimpleQueue[tuple[Hashable, Item, Future[Result]]] = SimpleQueue()
        self._worker = ThreadPoolExecutor(1, "stratagp-batches")

    async def submit(self, item: Item, kind: Hashable) -> Result:
        """Return the item's result. Only items of the same `kind` share a batch."""
        future: Future[Result] = Future()
        self._waiting.put((kind, item, future))
        self._worker.submit(self._run_waiting)
        return await asyncio.wrap_future(future)

    def _run_waiting(self) -> None:
        """Take all waiting items that were not cancelled, and run a batch for each kind."""
        batches = defaultdict(list)
        for _ in range(self._waiting.qsize()):
            kind, item, future = self._waiting.get()
            if future.set_running_or_notify_cancel():
                batches[kind].append((item, future))
        for batch in batches.values():
            self._run(batch)

    def _run(self, batch: list[tuple[Item, Future[Result]]]) -> None:
        """Compute a batch, and give each item's future its result or its error."""
        try:
            results = self._compute([item for item, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            # Retry the items one by one, so that only the one at fault gets the error.
            for entry in batch:
                self._run([entry])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
