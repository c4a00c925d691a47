"""Converting nested values to JSON plus named arrays, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stratagp.common.errors import InputError

Arrays = dict[str, np.ndarray]
# A file's contents have no static type. They are checked when they are used.
Contents = dict[str, Any]


@dataclass(frozen=True)
class StoredPart:
    """A kernel, layer or other part of a model as plain data, which a migration can rename or reshape."""

    name: str
    fields: Contents


def _narrowest(value: np.ndarray) -> type | None:
    """Return a smaller dtype that holds the array exactly, or None to keep its own."""
    if value.dtype == np.int32 and np.array_equal(value, value.astype(np.int16)):
        return np.int16
    return np.float32 if _fits_float32(value) else None


def _fits_float32(array: np.ndarray) -> bool:
    """Return whether a float64 array loses nothing in float32, and is large enough for that to be worthwhile."""
    with np.errstate(over="ignore"):
        return array.dtype == np.float64 and array.size > 256 and np.array_equal(array, array.astype(np.float32))


def describe(value: object, path: str, arrays: Arrays, paths: dict[int, str] | None = None) -> object:
    """Convert `value` to something that JSON can hold, and add its arrays to the dict `arrays`.

    Their names start with `path`. If `paths` is given, it records each array's name by its id, so that an array that
    occurs twice is stored once.
    """

    def each(items: Contents) -> dict[str, object]:
        return {key: describe(item, f"{path}.{key}", arrays, paths) for key, item in items.items()}

    match value:
        case StoredPart(name, fields):
            return {"part": name, "fields": each(fields)}
        case np.ndarray():
            if (first := path if paths is None else paths.setdefault(id(value), path)) == path:
                arrays[path] = np.array(value, _narrowest(value), order="C")
            return {"array" if arrays[first].dtype == value.dtype else "widened": first}
        case dict():
            return {"dict": each(value)}
        case tuple() | list():
            items = [describe(item, f"{path}.{index}", arrays, paths) for index, item in enumerate(value)]
            return {"tuple": items} if isinstance(value, tuple) else items
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
    raise InputError(f"{path} is a {type(value).__name__}, but a model file holds only arrays, numbers and text.")


def rebuild(description: object, arrays: Arrays) -> Any:
    """Turn the result of `describe` and its arrays back into the original value."""
    match description:
        case {"part": name, "fields": fields}:
            return StoredPart(name, rebuild({"dict": fields}, arrays))
        case {"array": name}:
            return arrays[name]
        case {"widened": name}:
            arrays[name] = arrays[name].astype(np.int32 if arrays[name].dtype.kind == "i" else np.float64, copy=False)
            return arrays[name]
        case {"dict": items}:
            return {key: rebuild(item, arrays) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(rebuild(items, arrays))
        case list():
            return [rebuild(item, arrays) for item in description]
    return description
