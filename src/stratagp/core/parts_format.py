"""Models as JSON and named arrays. Reading builds only classes that are already loaded, and calls none."""

import dataclasses
from typing import Any

import jax
import numpy as np

from stratagp.core.errors import InputError, ModelFileError
from stratagp.core.parameters import Part

Arrays = dict[str, np.ndarray]


def _name(kind: type) -> str:
    # Without the module, so that moving a class does not break its files.
    return kind.__name__ if kind.__module__.startswith("stratagp.") else f"custom:{kind.__name__}"


def _known_parts(root: type = Part) -> dict[str, type]:
    known: dict[str, type] = {}
    kind: type
    for kind in root.__subclasses__():
        known |= {_name(kind): kind} | _known_parts(kind)
    return known


def describe(value: Any, path: str, arrays: Arrays) -> Any:
    """`value` as JSON. Its arrays are added to `arrays`, under names that start with `path`."""
    if isinstance(value, Part):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"part": _name(type(value)), "fields": describe(fields, path, arrays)["dict"]}
    if isinstance(value, np.ndarray | jax.Array):
        arrays[path] = np.array(value, order="C")
        return {"array": path}
    if isinstance(value, dict):
        return {"dict": {key: describe(item, f"{path}.{key}", arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        items = [describe(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise InputError(f"{path} is a {type(value).__name__}, but a model file holds only arrays, numbers and text.")


def rebuild(description: Any, arrays: Arrays) -> Any:
    """The inverse of `describe`."""
    known = _known_parts()

    def build(node: Any) -> Any:
        match node:
            case {"part": name, "fields": fields}:
                if name not in known:
                    raise ModelFileError(
                        f"The model uses the class {name!r}, which is not loaded. If it is a kernel or "
                        "likelihood of your own, import it before calling load."
                    )
                if set(fields) != {field.name for field in dataclasses.fields(known[name])}:
                    raise ModelFileError(f"The stored fields of {name!r} are not those of the class.")
                part: Any = object.__new__(known[name])
                vars(part).update(build({"dict": fields}))
                return part
            case {"array": name}:
                return arrays[name]
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case {"tuple": items}:
                return tuple(build(items))
            case list():
                return [build(item) for item in node]
        return node

    return build(description)
