"""What a fit has to say about itself, beyond what its model shows."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Notes:
    found: tuple[str, ...] = ()  # in the table
    tried: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()

    def adding(self, found: Sequence[str] = (), tried: Sequence[str] = ()) -> "Notes":
        return Notes((*self.found, *found), (*self.tried, *tried), self.reasons)
