"""Time limits for work."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    """The time by which some work should be finished. It is false if there is no limit."""

    moment: float = math.inf  # In seconds of `time.monotonic()`.

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        """Return the deadline that is `seconds` from now, or no limit for None."""
        return cls(math.inf if seconds is None else time.monotonic() + seconds)

    @property
    def seconds_left(self) -> float:
        return max(self.moment - time.monotonic(), 0)

    def share(self, share: float) -> "Deadline":
        """Return the earlier deadline for a first part of the work, which gets this share of the remaining time."""
        return Deadline.after(share * self.seconds_left)

    def __bool__(self) -> bool:
        return bool(self.moment < math.inf)


NEVER = Deadline()
