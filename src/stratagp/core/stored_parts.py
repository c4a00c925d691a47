"""Between a model's parts and their stored form. Reading builds only classes that are loaded, and calls none."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from stratagp.common.errors import ModelFileError
from stratagp.common.stored_values import StoredPart
from stratagp.core.parameters import Part


def _name(kind: type) -> str:
    # Without the module, so that moving a class does not break its files.
    return kind.__name__ if kind.__module__.startswith("stratagp.") else f"custom:{kind.__name__}"


def known_parts(root: type = Part) -> dict[str, type]:
    known: dict[str, type] = {}
    kind: type
    for kind in root.__subclasses__():
        # An abstract class is never stored, and may share its name with one that is.
        known |= ({} if inspect.isabstract(kind) else {_name(kind): kind}) | known_parts(kind)
    return known


def _within(value: object, change: Callable[[object], object]) -> object:
    match value:
        case dict():
            return {key: change(item) for key, item in value.items()}
        case tuple():
            return tuple(map(change, value))
        case list():
            return list(map(change, value))
    return value


def to_stored(value: object) -> Any:
    """`value`, with a `StoredPart` for each part inside it."""
    if isinstance(value, Part):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return StoredPart(_name(type(value)), to_stored(fields))
    return np.asarray(value) if isinstance(value, jax.Array) else _within(value, to_stored)


def from_stored(stored: object) -> Any:
    """The inverse of `to_stored`."""
    known = known_parts()

    def build(value: object) -> object:
        if not isinstance(value, StoredPart):
            return _within(value, build)
        if str(value.name) not in known:
            raise ModelFileError(
                f"The model uses the class {value.name!r}, which is not loaded. If it is a kernel or "
                "likelihood of your own, import it before calling load."
            )
        if set(value.fields) != {field.name for field in dataclasses.fields(known[value.name])}:
            raise ModelFileError(f"The stored fields of {value.name!r} are not those of the class.")
        part: object = object.__new__(known[value.name])
        vars(part).update({name: build(field) for name, field in value.fields.items()})
        return part

    return build(stored)
