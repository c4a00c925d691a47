"""One process's place among those that train a model together."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class ProcessGroup(NamedTuple):
    rank: int = 0
    n_processes: int = 1
    # Every process calls it with its own bytes, and gets those of all, in order of rank.
    gather: Callable[[bytes], list[bytes]] = lambda own: [own]

    def gather_values(self, value: Any) -> list[Any]:
        """Like `gather`, for anything that JSON can hold."""
        return [json.loads(own) for own in self.gather(json.dumps(value).encode())]

    def from_first(self, content: bytes) -> bytes:
        """Process 0's bytes."""
        return self.gather(b"" if self.rank else content)[0]


ALONE = ProcessGroup()
