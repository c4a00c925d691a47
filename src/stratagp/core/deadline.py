"""When a piece of work is to end."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    moment: float = math.inf  # on the monotonic clock

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls(math.inf if seconds is None else time.monotonic() + seconds)

    @property
    def seconds_left(self) -> float:
        return max(self.moment - time.monotonic(), 0)

    def share(self, share: float) -> "Deadline":
        """For a first part of the work, which gets this share of the time that is left."""
        return Deadline.after(share * self.seconds_left)

    def __bool__(self) -> bool:
        return bool(self.moment < math.inf)


NEVER = Deadline()
