"""Recording a function of small arrays as a flat list of NumPy calls, to replay it quickly or to differentiate it.

One row's prediction spends most of its time in Python, and on work that does not depend on the row. A tape has only
the calls that the result needs. Derivatives are exact, by the chain rule in forward mode.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem, itemgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from stratagp.core.arrays import corrected
from stratagp.core.stand_in import COMPOSITES, NEUTRAL, StandIn, examples_of

# A dummy length for an axis whose true length depends on the values. Operations along an axis of this length are never
# simplified.
_UNKNOWN_LENGTH = 7


def _concatenated(axis: int, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, axis)


def _clipped(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(x, low), high)


def _interp_slope(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.pad(np.diff(values) / np.diff(knots), 1)[np.searchsorted(knots, x, side="right")]


def _exprel_slope(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < 1e-4, 1 / 2 + x / 3 + x * x / 8, (np.exp(x) - y) / x)


def _normal_log_density(x: np.ndarray) -> np.ndarray:
    return -0.5 * (x * x + np.log(2 * np.pi))


# The partial derivatives of each elementwise function, from its result and its arguments.
_PARTIALS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    np.add: lambda y, a, b: (1.0, 1.0),
    np.subtract: lambda y, a, b: (1.0, -1.0),
    np.multiply: lambda y, a, b: (b, a),
    np.divide: lambda y, a, b: (1 / b, -y / b),
    np.negative: lambda y, x: (-1.0,),
    np.square: lambda y, x: (2 * x,),
    np.power: lambda y, a, b: (b * a ** (b - 1), y * np.log(a)),
    np.sqrt: lambda y, x: (0.5 / y,),
    np.exp: lambda y, x: (y,),
    np.expm1: lambda y, x: (y + 1,),
    np.log: lambda y, x: (1 / x,),
    np.log1p: lambda y, x: (1 / (1 + x),),
    np.sin: lambda y, x: (np.cos(x),),
    np.cos: lambda y, x: (-np.sin(x),),
    np.tanh: lambda y, x: (1 - y * y,),
    np.arcsinh: lambda y, x: (1 / np.hypot(1, x),),
    np.hypot: lambda y, a, b: (a / y, b / y),
    np.arctan2: lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    np.abs: lambda y, x: (np.where(x < 0, -1.0, 1.0),),
    np.rint: lambda y, x: (0.0,),
    np.floor: lambda y, x: (0.0,),
    np.maximum: lambda y, a, b: (a >= b, a < b),
    np.minimum: lambda y, a, b: (a < b, a >= b),
    _clipped: lambda y, x, low, high: ((low <= x) & (x < high), x < low, x >= high),
    special.exprel: lambda y, x: (_exprel_slope(y, x),),
    special.gammaln: lambda y, x: (special.digamma(x),),
    special.ndtr: lambda y, x: (np.exp(_normal_log_density(x)),),
    special.log_ndtr: lambda y, x: (np.exp(_normal_log_density(x) - y),),
}
_COMPARISONS = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.isnan
_LOGICAL = np.bitwise_and, np.bitwise_or, np.invert


def _tangent(function: Any, result: np.ndarray, arguments: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """Return the derivative of one call's result, given the derivatives `tangents` of its arguments.

    The derivative of a constant argument is given as None.
    """
    if function in _PARTIALS:
        pairs = zip(_PARTIALS[function](result, *arguments), tangents, strict=True)
        # Treat an infinite slope, such as that of √x at zero, times a zero change as zero and not as NaN.
        terms = (np.where(tangent == 0, 0.0, slope * tangent) for slope, tangent in pairs if tangent is not None)
        return sum(terms, np.zeros_like(result))
    if function in (np.matmul, np.vecdot):
        pairs = zip(tangents, ((tangents[0], arguments[1]), (arguments[0], tangents[1])), strict=True)
        return sum(function(*sides) for tangent, sides in pairs if tangent is not None)
    if function is np.interp:
        return _interp_slope(*arguments) * tangents[0]
    if function in (np.maximum.reduce, np.minimum.reduce):
        x, axis = arguments[:2]
        is_chosen = x == function(x, axis, keepdims=True)
        return (np.sum(tangents[0] * is_chosen, axis) / np.sum(is_chosen, axis)).reshape(result.shape)
    # All other functions are linear: they only move or add up cells. So they apply directly to the derivatives.
    zeros = (np.zeros_like(each) if _is_float(each) else each for each in arguments)
    return function(*(zero if tangent is None else tangent for zero, tangent in zip(zeros, tangents, strict=True)))


def _is_float(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"


@dataclass(frozen=True, eq=False)
class _Traced(StandIn):
    """A symbolic array on the tape: the result of `function(*arguments)`, or an input if there is no function."""

    example: np.ndarray
    function: Any = None
    arguments: tuple[Any, ...] = ()

    def astype(self, dtype: Any, copy: bool = False) -> "_Traced":
        return self if self.dtype == dtype else _traced(np.asarray, self, np.dtype(dtype))

    def reshape(self, *shape: Any) -> "_Traced":
        source, shape = self.arguments[0] if self.function is _reshaped else self, self.example.reshape(*shape).shape
        return source if shape == source.shape else _traced(_reshaped, source, (-1, *shape[1:]) if shape else ())

    def transpose(self, *order: int) -> "_Traced":
        moved = [axis for axis in order if self.shape[axis] > 1]
        return (
            self.reshape(self.example.transpose(order).shape)
            if moved == sorted(moved)
            else _traced(np.ndarray.transpose, self, order)
        )

    def looked_up(self, table: Any) -> "_Traced":
        """Return table[self]."""
        return _traced(np.ndarray.take, table, self, 0)

    def __getitem__(self, key: Any) -> "_Traced":
        places = np.arange(self.example.size).reshape(self.shape)[key]
        is_whole = np.array_equal(np.ravel(places), np.arange(self.example.size))
        return self.reshape(np.shape(places)) if is_whole and self.example.size else _traced(getitem, self, key)


_reshaped = np.ndarray.reshape


def _traced(function: Any, *arguments: Any) -> Any:
    """Record a call on the tape. If its result has no elements, return that empty array without recording anything."""
    example = np.asarray(function(*examples_of(arguments)))
    return _Traced(example, function, arguments) if example.size else example


def _elementwise(function: Any, *arguments: Any, out: None = None) -> Any:
    example = np.asarray(function(*examples_of(arguments)))
    if function in (np.add, np.multiply) and not isinstance(arguments[0], _Traced):
        arguments = arguments[::-1]
    if function in NEUTRAL and not isinstance(arguments[1], _Traced) and np.all(arguments[1] == NEUTRAL[function]):
        return np.broadcast_to(arguments[0].astype(example.dtype), example.shape)

    def ready(constant: Any) -> np.ndarray:
        """Cast a constant to the arguments' common type, and where possible broadcast it to the result's shape.

        NumPy is twice as quick on small arrays if they all have one shape and type.
        """
        array = np.asarray(constant, np.result_type(*examples_of(arguments)))
        return (
            np.broadcast_to(array, example.shape).copy()
            if array.ndim and _UNKNOWN_LENGTH not in example.shape
            else array
        )

    return _traced(function, *(each if isinstance(each, _Traced) else ready(each) for each in arguments))


def _reduced(function: Any, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    example = function(x.example, axis, keepdims=keepdims)
    if example.size == x.example.size:
        return x.astype(example.dtype).reshape(example.shape)
    return _traced(function, x, axis, None, None, keepdims)


def _mean(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    total = x.sum(axis, keepdims=keepdims)
    return total / (x.example.size // total.example.size)


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    example = np.concatenate(examples_of(parts), axis)
    filled = [part.astype(example.dtype) for part in parts if part.shape[axis]]
    if not any(isinstance(part, _Traced) for part in filled):
        return example
    return filled[0] if len(filled) == 1 else _traced(_concatenated, axis, *filled)


def _broadcast_to(x: Any, shape: tuple[int, ...], subok: bool = False) -> Any:
    if x.example.size == np.prod(shape):
        return x.reshape(shape)
    # A lookup is several times quicker than NumPy's own function.
    return _traced(np.ndarray.take, x, np.broadcast_to(np.arange(x.example.size).reshape(x.shape), shape).copy())


def _where(condition: Any, *choices: Any) -> Any:
    dtype = np.result_type(*examples_of(choices))
    # Cast the condition to bool, because differentiation replaces every float argument by its derivative.
    condition = condition.astype(bool) if isinstance(condition, _Traced) else np.asarray(condition, bool)
    return _traced(
        np.where, condition, *(each if isinstance(each, _Traced) else np.asarray(each, dtype) for each in choices)
    )


def _corrected(is_needed: Any, usual: Any, exact: Callable[..., Any], *inputs: Any) -> Any:
    return _traced(_Correction(Tape(exact, *examples_of(inputs))), is_needed, usual, *inputs)


_Traced.recorders = COMPOSITES | {
    **{function: partial(_elementwise, function) for function in (*_PARTIALS, *_COMPARISONS, *_LOGICAL)},
    **{function: partial(_traced, function) for function in (np.matmul, np.vecdot, np.interp, np.pad, np.tile)},
    np.power: lambda x, n: (
        _elementwise(np.square, x) if isinstance(n, int) and n == 2 else _elementwise(np.power, x, n)
    ),
    np.clip: partial(_elementwise, _clipped),
    np.where: _where,
    corrected: _corrected,
    np.sum: partial(_reduced, np.add.reduce),
    np.max: partial(_reduced, np.maximum.reduce),
    np.min: partial(_reduced, np.minimum.reduce),
    np.mean: _mean,
    np.concatenate: _concatenate,
    np.broadcast_to: _broadcast_to,
    np.cumsum: lambda x, axis: _traced(np.add.accumulate, x, axis),
    np.repeat: lambda x, count, axis: _traced(np.ndarray.repeat, x, count, axis),
    np.argmax: lambda x, axis: _traced(np.ndarray.argmax, x, axis),
    np.argsort: lambda x, axis, kind: _traced(np.ndarray.argsort, x, axis, kind),
    np.flatnonzero: lambda x: _Traced(np.zeros(_UNKNOWN_LENGTH, np.intp), np.flatnonzero, (x,)),
}


class _Correction(NamedTuple):
    """The recorded form of `arrays.corrected`: it runs the tape `exact` only if some cell needs correcting."""

    exact: "Tape"

    def __call__(self, is_needed: np.ndarray, usual: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        return np.where(is_needed, self.exact(*inputs), usual) if np.count_nonzero(is_needed) else usual


class Tape:
    """A recorded function, from arrays of fixed shapes to one array.

    Args:
        function: it must not branch on its arguments' values, and may call only what `_Traced` can record.
        examples: its arguments, of which only the shapes and types matter.

    Raises:
        TypeError: if the function cannot be recorded.
    """

    def __init__(self, function: Callable[..., Any], *examples: np.ndarray) -> None:
        inputs = [_Traced(example) for example in examples]
        with np.errstate(all="ignore"):
            calls = _calls_behind(_traced(np.asarray, function(*inputs)))
        self._constants = [each for call in calls for each in call.arguments if not isinstance(each, _Traced)]
        places = {id(each): place for place, each in enumerate([*self._constants, *inputs, *calls])}
        # Given one index, `itemgetter` returns a bare item and not a sequence, so a slice is used in that case.
        wanted = ([places[id(each)] for each in call.arguments] for call in calls)
        getters = (itemgetter(*own) if len(own) > 1 else itemgetter(slice(own[0], own[0] + 1)) for own in wanted)
        self._steps = [(call.function, getter) for call, getter in zip(calls, getters, strict=True)]

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        """Return the function's result."""
        values = [*self._constants, *inputs]
        append = values.append
        for function, arguments_in in self._steps:
            append(function(*arguments_in(values)))
        return values[-1]

    def derivative(self, inputs: Sequence[np.ndarray], directions: Sequence[np.ndarray | None]) -> np.ndarray:
        """Return the rate at which the result changes, when each input moves in its direction."""
        values, tangents = [*self._constants, *inputs], [*[None] * len(self._constants), *directions]
        for function, arguments_in in self._steps:
            arguments, given = arguments_in(values), arguments_in(tangents)
            values.append(result := function(*arguments))
            if not _is_float(result) or all(each is None for each in given):
                tangents.append(None)
            elif isinstance(function, _Correction):
                exact = function.exact.derivative(arguments[2:], given[2:]) if arguments[0].any() else 0.0
                tangents.append(np.where(arguments[0], exact, given[1]))
            else:
                tangents.append(_tangent(function, result, arguments, given))
        return np.zeros_like(values[-1]) if tangents[-1] is None else tangents[-1]


def _calls_behind(result: _Traced) -> list[_Traced]:
    """List the calls that the result depends on, in the order of execution. Recursion would overflow the stack."""
    calls: dict[int, _Traced] = {}
    waiting = [result]
    while waiting:
        needed = [each for each in waiting[-1].arguments if isinstance(each, _Traced) and each.function]
        if missing := [each for each in needed if id(each) not in calls]:
            waiting += missing
        else:
            calls.setdefault(id(waiting[-1]), waiting.pop())
    return list(calls.values())
