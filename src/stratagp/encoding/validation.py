"""Checking plain data from a model file against the dataclass that wrote it."""

import json
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, ClassVar, Self

from stratagp.common.errors import InputError
from stratagp.common.messages import printable
from stratagp.common.stored_values import Contents

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Stored:
    """A base for dataclasses that a model file holds. Their annotations and `__post_init__` define what is valid."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    def to_dict(self) -> Contents:
        return json.loads(json.dumps(asdict(self)))  # type: ignore[call-overload]

    @classmethod
    def from_dict(cls, stored: object) -> Self:
        """Rebuild an instance from `to_dict`'s result. Raise an `InputError` for anything that it could not write."""
        try:
            return _adapter(cls).validate_json(json.dumps(stored), strict=True)  # type: ignore[arg-type]
        except (TypeError, ValueError) as error:
            reason = printable(" ".join(str(error).split("\n")[:3]).partition(" [")[0])
            raise InputError(f"What is stored about the columns is damaged: {reason}.") from None


@cache
def _adapter(kind: type) -> "TypeAdapter":
    # Importing it takes 0.2 s, which `stratagp --help` should not wait for.
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
