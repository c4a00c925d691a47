"""One view of whatever a user passes as X: an array, a sparse matrix, lists, dicts, or any library's frame."""

import datetime as dt
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from jaxtyping import Float, Int, Shaped

from stratagp.common.errors import InputError, NestedCell
from stratagp.common.forks import before_using_polars
from stratagp.common.messages import quoted
from stratagp.encoding.cells import as_labels, nameless
from stratagp.encoding.values import ZONE_UNCLEAR, refuse_cell

_COMPLEX = "Complex data not supported. Pass the real and imaginary parts as two columns."
_MOST_SPARSE_CELLS = 250_000_000  # 2 GB, once the matrix is dense


@dataclass(frozen=True)
class Inputs:
    """A view of X that converts each column on demand, so that an unused column cannot raise an error."""

    shape: tuple[int, int]
    column: Callable[[int], pl.Series]
    labels: tuple[str, ...] | None = None
    matrix: Float[np.ndarray, "rows columns"] | None = None
    keys: tuple[str, ...] = ()  # a frame's labels, if they are numbers or tuples rather than names

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels or tuple(f"x{index}" for index in range(self.shape[1]))

    def take(self, rows: Int[np.ndarray, " some"]) -> "Inputs":
        """Return a view of some of the rows."""
        matrix = None if self.matrix is None else self.matrix[rows]
        return Inputs(
            (len(rows), self.shape[1]), lambda index: self.column(index)[rows], self.labels, matrix, self.keys
        )


def as_frame(X: Any, image_shape: tuple[int, ...] = ()) -> pl.DataFrame:
    """Convert X to a Polars frame. Columns without names are called x0, x1, and so on."""
    inputs = view_inputs(X, image_shape)
    return pl.DataFrame({name: inputs.column(index) for index, name in enumerate(inputs.names)})


def view_inputs(X: Any, image_shape: tuple[int, ...] = ()) -> Inputs:
    """Check X's shape, and return a view of its columns. With `image_shape`, X may be a stack of such images."""
    if isinstance(X, Inputs):
        return X
    if not isinstance(X, np.ndarray | list | tuple):
        before_using_polars()
    # One of SciPy's sparse formats is a dict too.
    if isinstance(X, Mapping) and not hasattr(X, "shape"):
        return _view_mapping(X)
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        # A key that a row lacks is an empty cell.
        names = dict.fromkeys(name for row in X for name in row)
        return _view_mapping({name: np.fromiter((row.get(name) for row in X), object) for name in names})
    if image_shape and np.ndim(X[:1] if isinstance(X, list | tuple) else np.empty((0,) * getattr(X, "ndim", 2))) > 2:
        images = np.asanyarray(X)
        if images.shape[1:] not in (image_shape, (*image_shape, 1)):
            raise InputError(f"The images have shape {images.shape[1:]}, but image_shape is {image_shape}.")
        X = images.reshape(len(images), math.prod(image_shape))
    frame = None if isinstance(X, np.ndarray | list | tuple) else _narwhals_frame(X)
    if frame is None:
        return _view_array(X)
    _check_shape(frame.shape)
    labels = tuple(frame.columns)
    named = any(isinstance(label, str) for label in labels)

    def column(index: int) -> pl.Series:
        if isinstance(native := frame.to_native(), pl.DataFrame):
            return nameless(_from_polars(native.to_series(index), labels[index]))
        return nameless(_from_series(frame.get_column(labels[index]), str(labels[index])))

    return Inputs(
        frame.shape, column, tuple(map(str, labels)) if named else None, keys=() if named else tuple(map(_key, labels))
    )


def _view_mapping(X: Mapping[Any, Any]) -> Inputs:
    """Return a view of a dict that maps each column's name to a single value or to a list of values."""
    columns, names = [list(cells) if np.ndim(cells) else [cells] for cells in X.values()], tuple(map(str, X))
    if len(lengths := set(map(len, columns))) > 1:
        raise InputError(f"The columns of X must all have the same length, not {sorted(lengths)}.")
    _check_shape(shape := (max(lengths, default=0), len(columns)))
    return Inputs(shape, lambda index: nameless(_from_objects(columns[index], names[index])), names)


def _key(label: object) -> str:
    return f"({', '.join(map(_key, label))})" if isinstance(label, tuple) else str(label)


def _narwhals_frame(X: Any) -> nw.DataFrame[Any] | None:
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"X has a repeated column name. Rename one of them. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def _view_array(X: Any) -> Inputs:
    if hasattr(X, "nnz"):
        if math.prod(X.shape) > _MOST_SPARSE_CELLS:
            raise InputError(
                f"The sparse matrix of shape {X.shape} has more than {_MOST_SPARSE_CELLS:,} cells. If it encodes text "
                "or categories, pass those columns themselves, which take far less time and memory."
            )
        X = X.toarray()
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise InputError(f"The rows of X must all have the same length: {error}") from None
    if array.dtype.kind == "U" and isinstance(X, list | tuple):
        array = np.asarray(X, dtype=object)  # NumPy turned the numbers into text as well.
    if array.dtype.kind == "c":
        raise InputError(_COMPLEX)
    _check_shape(array.shape)
    numeric = array.dtype.kind in "biuf"
    if isinstance(X, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(X), np.array(np.nan if numeric else None), array)
    return Inputs(
        (array.shape[0], array.shape[1]),
        lambda index: _from_array(array[:, index], f"x{index}"),
        matrix=array if numeric else None,
    )


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2D array of rows and columns, got a {len(shape)}D array of shape {shape}. Reshape "
            "your data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for count, noun in ((shape[0], "sample"), (shape[1], "feature")):
        if count == 0:
            raise InputError(f"X has 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")


def _from_polars(series: pl.Series, name: str) -> pl.Series:
    if (dtype := series.dtype).is_nested():
        raise NestedCell(f"Column {quoted(name)} holds {dtype}, not one value in each cell.")
    return _from_objects(series.to_list(), name) if dtype in (pl.Object, pl.Binary) else series


def _from_series(series: nw.Series[Any], name: str) -> pl.Series:
    # The values go through NumPy or lists, because converting from pandas directly needs PyArrow.
    if isinstance(series.dtype, nw.Datetime):
        return _from_array(series.to_numpy(), name).dt.replace_time_zone("UTC" if series.dtype.time_zone else None)
    # Integers with missing values avoid NumPy, which would make them floats and so merge long ones.
    if series.dtype == nw.Duration or (
        series.dtype.is_numeric() and not (series.dtype.is_integer() and series.null_count())
    ):
        return _from_array(series.to_numpy(), name)
    cells = [None if gap else cell for cell, gap in zip(series.to_list(), series.is_null(), strict=True)]
    values = nameless(_from_objects(cells, name))
    return as_labels(values).cast(pl.Categorical) if series.dtype in (nw.Categorical, nw.Enum) else values


def _from_array(values: Shaped[np.ndarray, " rows"], name: str) -> pl.Series:
    before_using_polars()
    kind = values.dtype.kind
    if kind not in "biufmM":
        return _from_objects(values.tolist(), name)
    dtype = {"f": "f8", "m": "m8[us]", "M": "M8[us]"}.get(kind, values.dtype.newbyteorder("="))
    return pl.Series(name, values.astype(dtype), nan_to_null=True)


def _from_objects(cells: list[Any], name: str) -> pl.Series:
    kinds = set(map(type, cells))
    # pandas' missing values are recognised by their type's name, so that pandas need not be imported.
    gaps = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType", "NaTType")}
    cells = [None if type(cell) in gaps or _is_nan(cell) else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}

    def only(*allowed: type) -> bool:
        return all(issubclass(kind, allowed) for kind in kinds)

    def convert(function: Callable[[Any], Any], dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
        return pl.Series(name, [None if cell is None else function(cell) for cell in cells], dtype)

    if kinds and only(bool, np.bool_):
        return convert(bool, pl.Boolean)
    if only(numbers.Real, Decimal, np.bool_) and np.timedelta64 not in kinds:
        if only(numbers.Integral) and 2**53 < max((abs(int(cell or 0)) for cell in cells), default=0) < 2**127:
            return convert(int, pl.Int128)
        return convert(float, pl.Float64)
    if only(dt.date, np.datetime64):
        zoned = {row: bool(getattr(cell, "tzinfo", None)) for row, cell in enumerate(cells) if cell is not None}
        if len(set(zoned.values())) > 1:
            refuse_cell(row := min(zoned, key=zoned.__getitem__), name, cells[row], ZONE_UNCLEAR)
        return convert(_naive_datetime, pl.Datetime("us")).dt.replace_time_zone("UTC" if any(zoned.values()) else None)
    if only(dt.time):
        return pl.Series(name, cells, pl.Time)
    if only(dt.timedelta, np.timedelta64):
        return convert(lambda cell: np.timedelta64(cell, "us").item(), pl.Duration("us"))
    for row, cell in enumerate(cells, 1):
        if isinstance(cell, complex | np.complexfloating):
            raise InputError(_COMPLEX)
        if isinstance(cell, dict | list | tuple | set | np.ndarray):
            raise NestedCell(
                f"Row {row} (counting from 1) of column {quoted(name)} holds a {type(cell).__name__}: "
                "each cell of the argument must be a string, a number or a date."
            )
    return convert(lambda c: c.decode(errors="backslashreplace") if isinstance(c, bytes) else str(c), pl.String)


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float | np.floating) and bool(cell != cell)


def _naive_datetime(cell: Any) -> dt.datetime | None:
    if getattr(cell, "tzinfo", None) is not None:
        cell = cell.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(cell, "us").item()
