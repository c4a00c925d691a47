"""Implements NumPy's functions with ONNX's operators, using only those that onnxruntime supports in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stratagp.core.stand_in import NEUTRAL, examples_of
from stratagp.export.symbol import RECORDERS, Symbol, integers

_ELEMENTWISE = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.abs: "Abs",
    np.exp: "Exp",
    np.log: "Log",
    np.sqrt: "Sqrt",
    np.sin: "Sin",
    np.tanh: "Tanh",
    np.floor: "Floor",
    np.rint: "Round",
    np.maximum: "Max",
    np.minimum: "Min",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
}
_REDUCTIONS = {np.sum: "ReduceSum", np.mean: "ReduceMean", np.max: "ReduceMax", np.min: "ReduceMin"}


def _as_type(value: Any, dtype: np.dtype) -> Any:
    return value.astype(dtype) if isinstance(value, Symbol) else np.asarray(value, dtype)


def _recorded(operator: str, inputs: Sequence[Any], example: object, **attributes: Any) -> Symbol:
    first = next(value for value in inputs if isinstance(value, Symbol))
    return first.result_of(operator, inputs, example, **attributes)


def _elementwise(function: np.ufunc, *values: Any) -> Symbol:
    examples = examples_of(values)
    example = function(*examples)
    dtype = np.result_type(*examples) if example.dtype == bool else example.dtype
    if function in (np.add, np.multiply) and not isinstance(values[0], Symbol):
        values = values[::-1]
    if function in NEUTRAL and not isinstance(values[1], Symbol) and np.all(values[1] == NEUTRAL[function]):
        return _broadcast_to(values[0].astype(dtype), example.shape)
    return _recorded(_ELEMENTWISE[function], [_as_type(value, dtype) for value in values], example)


def _reduced(function: Callable[..., Any], x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
    example, axes = function(x.example, axis, keepdims=keepdims), np.arange(x.ndim) if axis is None else np.ravel(axis)
    if example.size == x.example.size:
        return x.astype(example.dtype).reshape(example.shape)
    inputs = [x.astype(example.dtype), integers(axes)]
    return _recorded(_REDUCTIONS[function], inputs, example, keepdims=int(keepdims))


def _power(x: Symbol, exponent: Any) -> Any:
    if not isinstance(exponent, float | int):
        return np.exp(exponent * np.log(x))
    return x * x if exponent == 2 else np.sqrt(x) if exponent == 0.5 else np.exp(exponent * np.log(x))


def _matmul(left: Any, right: Any) -> Any:
    example = np.matmul(*examples_of([left, right]))
    if not left.shape[-1]:
        return example
    if right.ndim > 2:
        return _recorded("MatMul", [_as_type(side, example.dtype) for side in (left, right)], example)
    left, right = left.reshape(-1, len(right)), right.reshape(len(right), -1)
    inputs = [_as_type(side, example.dtype) for side in (left, right)]
    return _recorded("Gemm", inputs, example.reshape(len(left), -1)).reshape(example.shape)


def _where(condition: Any, chosen: Any, other: Any) -> Any:
    example = np.where(*examples_of([condition, chosen, other]))
    condition = _as_type(condition, np.dtype(bool))
    return _recorded("Where", [condition, _as_type(chosen, example.dtype), _as_type(other, example.dtype)], example)


def _clip(x: Any, low: Any, high: Any, out: None = None) -> Any:
    if not all(isinstance(end, float | int) for end in (low, high)):
        return np.minimum(np.maximum(x, low), high)
    example = np.clip(x.example, low, high)
    return _recorded("Clip", [_as_type(value, example.dtype) for value in (x, low, high)], example)


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    example = np.concatenate(examples_of(parts), axis)
    parts = [_as_type(part, example.dtype) for part in parts if part.shape[axis]]
    if not any(isinstance(part, Symbol) for part in parts):
        return example
    return parts[0] if len(parts) == 1 else _recorded("Concat", parts, example, axis=axis)


def _pad(x: Any, widths: Sequence[tuple[int, int]]) -> Symbol:
    return _recorded("Pad", [x, integers(widths).T.ravel()], np.pad(x.example, widths))


def _broadcast_to(x: Any, shape: tuple[int, ...], subok: bool = False) -> Symbol:
    return x if x.shape == shape else _recorded("Expand", [x, integers(shape)], np.broadcast_to(x.example, shape))


def _argsort(x: Symbol, axis: int, kind: str) -> Symbol:
    order = x.graph.add("TopK", x.name, integers([x.shape[axis]]), outputs=2, axis=axis, largest=0)[1]
    return Symbol(x.graph, order, np.argsort(x.example, axis))


def _flatnonzero(x: Symbol) -> Symbol:
    """Record `np.flatnonzero`, whose result has a length that is known only at run time.

    The returned symbol's `example` array has a dummy length of 3. With a length of 1, later operations would be
    simplified away, as a sum over one element is.
    """
    places = x.graph.add("NonZero", x.astype(np.bool_).reshape(-1).name)[0]
    return Symbol(x.graph, x.graph.add("Squeeze", places, integers([0]))[0], np.zeros(3, np.int64))


def _repeat(x: Symbol, count: int, axis: int) -> Symbol:
    return x.taken(np.arange(x.shape[axis]).repeat(count), axis % x.ndim)


def _interp(x: Any, knots: np.ndarray, values: np.ndarray) -> Symbol:
    return np.clip((x[:, None] - knots[:-1]) / np.diff(knots), 0, 1) @ np.diff(values) + values[0]


def _register(recorder: Callable[..., Any], *functions: object) -> None:
    RECORDERS.update({function: partial(recorder, function) for function in functions})


_register(_elementwise, *_ELEMENTWISE)
_register(_reduced, *_REDUCTIONS)
RECORDERS.update(
    {
        np.power: _power,
        np.matmul: _matmul,
        np.where: _where,
        np.concatenate: _concatenate,
        np.pad: _pad,
        np.broadcast_to: _broadcast_to,
        np.argsort: _argsort,
        np.flatnonzero: _flatnonzero,
        np.repeat: _repeat,
        np.tile: lambda x, counts: x.rearranged(lambda places: np.tile(places, counts)),
        np.argmax: lambda x, axis: _recorded("ArgMax", [x], np.argmax(x.example, axis), axis=axis, keepdims=0),
        np.vecdot: lambda a, b: np.sum(a * b, -1),
        np.interp: _interp,
        np.cumsum: lambda x, axis: _recorded("CumSum", [x, integers(axis)], np.cumsum(x.example, axis)),
        np.clip: _clip,
        np.isnan: lambda x: _recorded("IsNaN", [x], np.isnan(x.example)),
    }
)
