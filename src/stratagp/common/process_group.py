"""Communication between the processes that train a model together."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class ProcessGroup(NamedTuple):
    """This process's rank among the processes of a fit, and a way to exchange data with them."""

    rank: int = 0
    n_processes: int = 1
    # Every process must call this with its own bytes. Each gets the bytes of all, in the order of their ranks.
    gather: Callable[[bytes], list[bytes]] = lambda own: [own]

    def gather_values(self, value: Any) -> list[Any]:
        """Send a value that JSON can hold to all processes, and return everyone's values in order of rank."""
        return [json.loads(own) for own in self.gather(json.dumps(value).encode())]

    def from_first(self, content: bytes) -> bytes:
        """Return the bytes that process 0 passed, in every process."""
        return self.gather(b"" if self.rank else content)[0]


ALONE = ProcessGroup()
