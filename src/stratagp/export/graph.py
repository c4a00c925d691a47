"""An ONNX graph under construction, with nested scopes for the bodies of If, Loop and Scan."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

# The prefix of the graph's own names. No column is likely to have a name that starts like this.
_PREFIX = "stratagp/"
# The nodes of one scope, by what each computes, so that nothing is computed twice.
Scope = dict[str, NodeProto]


def described(name: str, dtype: np.dtype, shape: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _names_read(node: NodeProto) -> set[str]:
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    return set(node.input).union(*map(_names_read, inner))


class Graph:
    def __init__(self) -> None:
        self._scopes: list[Scope] = [{}]
        self._constants: dict[str, TensorProto] = {}
        self._numbers = count()
        self.shapes: set[tuple[int, ...]] = set()  # the shapes of all results so far

    def new_name(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"

    def constant(self, array: np.ndarray) -> str:
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        key = f"{array.dtype} {array.shape} {hashlib.sha256(content).hexdigest()}"
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, self.new_name())
        return self._constants[key].name

    def add(self, operator: str, *inputs: str | np.ndarray, outputs: int | str = 1, **attributes: object) -> list[str]:
        """Add a node, or reuse an equal one, and return its results' names.

        `outputs` is the number of results, or the name of the only one.
        """
        names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        node = helper.make_node(operator, names, [], **attributes)  # type: ignore[arg-type]
        key = f"{outputs} {hashlib.sha256(node.SerializeToString()).hexdigest()}"
        if earlier := next((scope[key] for scope in self._scopes if key in scope), None):
            return list(earlier.output)
        node.output.extend([outputs] if isinstance(outputs, str) else [self.new_name() for _ in range(outputs)])
        node.name = self.new_name()  # Before 1.22, onnxruntime needs one.
        self._scopes[-1][key] = node
        return list(node.output)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._scopes.append({})
        yield
        self._scopes.pop()

    def finished(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> GraphProto:
        """Return the innermost scope as a graph, without unneeded nodes. Only the outermost one gets the constants."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self._scopes[-1].values()):
            if needed.intersection(node.output):
                nodes.append(node)
                needed |= _names_read(node)
        constants = [tensor for tensor in self._constants.values() if len(self._scopes) == 1 and tensor.name in needed]
        return helper.make_graph(nodes[::-1], self.new_name(), inputs, outputs, constants)
