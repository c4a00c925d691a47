"""A symbolic array that behaves like NumPy's, and records each operation on it in an ONNX graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from stratagp.core.stand_in import COMPOSITES, StandIn
from stratagp.export.graph import Graph

# How each NumPy or SciPy function is recorded. `operations.py` and `special_functions.py` fill it.
RECORDERS: dict[object, Callable[..., Any]] = dict(COMPOSITES)


def integers(values: object) -> np.ndarray:
    return np.array(values, np.int64)


@dataclass(frozen=True, eq=False)
class Symbol(StandIn):
    recorders = RECORDERS

    graph: Graph
    name: str
    example: np.ndarray
    reshaped_from: "Symbol | None" = None

    def result_of(self, operator: str, inputs: Sequence[Any], example: Any, **attributes: Any) -> Any:
        """Add a node to the graph, and return its only result.

        An empty result is returned as an array, with no node.
        """
        if not np.size(example):
            return np.asarray(example)
        self.graph.shapes.add(np.shape(example))
        names = [value.name if isinstance(value, Symbol) else np.asarray(value) for value in inputs]
        return Symbol(self.graph, self.graph.add(operator, *names, **attributes)[0], np.asarray(example))

    def astype(self, dtype: DTypeLike, copy: bool = False) -> "Symbol":
        if self.dtype == dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.result_of("Cast", [self], self.example.astype(dtype), to=kind)

    def reshape(self, *shape: Any) -> "Symbol":
        source, example = self if self.reshaped_from is None else self.reshaped_from, self.example.reshape(*shape)
        if example.shape == source.shape:
            return source
        # A zero keeps the first axis as it is. Its length may depend on the values, as after `np.flatnonzero`.
        sizes = [0, *example.shape[1:]] if example.shape[:1] == source.shape[:1] else example.shape
        name = self.result_of("Reshape", [source, integers(sizes)], example).name
        return Symbol(self.graph, name, example, source)

    def transpose(self, *order: int) -> "Symbol":
        example, moved = self.example.transpose(order), [axis for axis in order if self.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(example.shape)
        return self.result_of("Transpose", [self], example, perm=order)

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Symbol":
        """Record `move`, which may be any function that only moves or repeats an array's cells."""
        places = np.asarray(move(np.arange(self.example.size).reshape(self.shape)))
        return self.reshape(-1).taken(places.ravel(), 0).reshape(places.shape)

    def taken(self, places: np.ndarray, axis: int) -> "Symbol":
        if np.array_equal(places, np.arange(self.shape[axis])):
            return self
        example = self.example.take(places, axis)
        if len(places) > 1 and np.all(np.diff(places) == 1):
            return self.result_of("Slice", [self, *integers([[places[0]], [places[-1] + 1], [axis]])], example)
        return self.result_of("Gather", [self, integers(places)], example, axis=axis)

    def looked_up(self, table: Any) -> "Symbol":
        """Return table[self]."""
        return self.result_of("Gather", [table, self], getattr(table, "example", table)[self.example])

    def __getitem__(self, key: Any) -> "Symbol":
        parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]
        if (dots := next((place for place, part in enumerate(parts) if part is ...), None)) is not None:
            parts[dots : dots + 1] = [slice(None)] * (self.ndim - len(parts) + 1)
        axes = [axis for axis, part in enumerate(parts) if not (isinstance(part, slice) and part == slice(None))]
        if len(axes) > 1:
            return self.rearranged(lambda places: places[key])
        # Indexing along one axis is recorded directly, so that the file need not list the index of every cell.
        result = self
        for axis in axes:
            result = self.taken(np.arange(self.shape[axis])[parts[axis]].ravel(), axis)
        return result.reshape(self.example[key].shape)
