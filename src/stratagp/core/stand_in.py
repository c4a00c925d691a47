"""The base class of symbolic arrays, which replace NumPy arrays to record the operations of a prediction."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod, reduce
from typing import Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# For each operation, the second operand that leaves the first unchanged. Such operations are not recorded, because the
# time to predict one row depends mostly on the number of calls.
NEUTRAL = {np.add: 0, np.subtract: 0, np.multiply: 1, np.divide: 1, np.maximum: -np.inf, np.minimum: np.inf}


def examples_of(values: Sequence[Any]) -> list[Any]:
    """Return the values, with each symbolic array replaced by its `example`, a NumPy array of the same shape."""
    return [value.example if isinstance(value, StandIn) else value for value in values]


def _moveaxis(x: Any, source: int, destination: int) -> Any:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.transpose(*order)


def _split(x: Any, count: int, axis: int) -> list[Any]:
    size, before = x.shape[axis] // count, (slice(None),) * (axis % x.ndim)
    return [x[*before, start : start + size] for start in range(0, x.shape[axis], size)]


def _take_along_axis(x: Any, places: Any, axis: int) -> Any:
    starts = np.arange(np.prod(x.shape)).reshape(x.shape).take([0], axis)
    return (starts + places * int(np.prod(x.shape[axis + 1 :]))).looked_up(x.reshape(-1))


# NumPy functions that are recorded as combinations of simpler ones.
COMPOSITES: dict[object, Callable[..., Any]] = {
    np.shape: lambda x: x.shape,
    np.ones_like: lambda x, **options: np.ones_like(x.example, **options),
    np.zeros_like: lambda x, **options: np.zeros_like(x.example, **options),
    np.expand_dims: lambda x, axis: x.reshape(np.expand_dims(x.example, axis).shape),
    np.moveaxis: _moveaxis,
    np.split: _split,
    np.take_along_axis: _take_along_axis,
    np.hstack: lambda parts: np.concatenate(parts, 1),
    np.vstack: lambda parts: np.concatenate(parts, 0),
    np.stack: lambda parts, axis=0: np.concatenate([np.expand_dims(part, axis) for part in parts], axis),
    np.broadcast_arrays: lambda *xs: [np.broadcast_to(x, np.broadcast_shapes(*map(np.shape, xs))) for x in xs],
    np.var: lambda x, axis, **kept: np.mean((x - x.mean(axis, keepdims=True)) ** 2, axis, **kept),
    np.any: lambda x, axis=None: np.max(x.astype(np.float32), axis) > 0,
    np.round: lambda x, digits: np.rint(x * 10.0**digits) / 10.0**digits,
    np.remainder: lambda x, period: x - np.floor(x / period) * period,
    np.isin: lambda x, values: reduce(np.bitwise_or, (x == value for value in values), np.zeros(x.shape, bool)),
    np.nan_to_num: lambda x: np.where(x == x, x, 0),
}


class StandIn(NDArrayOperatorsMixin):
    """A symbolic array, which has a shape and a dtype but no values, and records the operations applied to it.

    Code that branches on an array's values cannot be recorded, and raises an error.
    """

    # The function that records each supported NumPy or SciPy function.
    recorders: ClassVar[dict[object, Callable[..., Any]]]
    example: np.ndarray  # An array of the same shape and dtype, from which NumPy works out those of each result.

    shape = property(lambda self: self.example.shape)
    ndim = property(lambda self: self.example.ndim)
    dtype = property(lambda self: self.example.dtype)
    T = property(lambda self: self.transpose(*range(self.ndim)[::-1]))
    mT = property(lambda self: self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def _by_numpy(self, function: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        return function(self, *arguments, **keywords)

    sum = partialmethod(_by_numpy, np.sum)
    mean = partialmethod(_by_numpy, np.mean)
    var = partialmethod(_by_numpy, np.var)
    min = partialmethod(_by_numpy, np.min)
    max = partialmethod(_by_numpy, np.max)
    any = partialmethod(_by_numpy, np.any)
    clip = partialmethod(_by_numpy, np.clip)
    round = partialmethod(_by_numpy, np.round)

    def __array_ufunc__(self, function: Any, method: Any, *arguments: Any, **keywords: Any) -> Any:
        # An in-place operation such as += also returns a new symbolic array, which Python binds to the old name.
        return self.__array_function__(function, (), arguments, {}) if method == "__call__" else NotImplemented

    def __array_function__(self, function: object, types: object, arguments: Any, keywords: Any) -> Any:
        recorder = self.recorders.get(function)
        return NotImplemented if recorder is None else recorder(*arguments, **keywords)

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        raise TypeError("A symbolic array has no values, so code that reads or branches on them cannot be recorded.")

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __len__(self) -> int:
        return len(self.example)

    @abstractmethod
    def __getitem__(self, key: Any) -> Any: ...

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def copy(self) -> Any:
        """Return this same object, since a symbolic array is never modified."""
        return self
