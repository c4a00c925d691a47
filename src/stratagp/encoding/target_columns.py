"""Reading and checking targets and other per-row arguments."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import polars as pl
from jaxtyping import Float, Int, Shaped

from stratagp.common.errors import InputError
from stratagp.common.messages import counted
from stratagp.common.names import match_names, resolve_name
from stratagp.common.row_numbers import named_rows
from stratagp.common.shapes import Cells
from stratagp.encoding.cells import as_labels
from stratagp.encoding.frames import as_frame
from stratagp.encoding.values import measured_values


def read_columns(y: Any, n_rows: int) -> pl.DataFrame:
    """Return y as a frame with a column for each target, and check its number of rows."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    native = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(native, nw.Series):
        frame = as_frame(
            native.alias(native.name if isinstance(native.name, str) and native.name else "y").to_frame().to_native()
        )
    elif isinstance(native, nw.DataFrame):
        frame = as_frame(y)
    else:
        array = np.asanyarray(y, dtype=object if isinstance(y, list | tuple) else None)
        if array.ndim not in (1, 2) or len(array) != n_rows:
            raise InputError(
                f"X has {n_rows} rows, so y must have shape ({n_rows},) or ({n_rows}, k), not {array.shape}."
            )
        frame = as_frame(array.reshape(n_rows, -1))
        frame.columns = ["y"] if frame.width == 1 else [f"y{index}" for index in range(frame.width)]
    if len(frame) != n_rows:
        raise InputError(f"X has {n_rows} rows, but y has {len(frame)}.")
    return frame


def column_or_values(X: Any, given: Any) -> Any:
    """Return the column of X that `given` names, or `given` itself if it is no name."""
    return (frame := as_frame(X))[resolve_name(given, frame.columns)] if isinstance(given, str) else given


class Measurements(NamedTuple):
    """Numeric targets, some of which may be only limits."""

    values: Cells  # NaN for an empty cell
    censoring: Cells  # -1 where the truth lies below the value, 1 where it lies above, and else 0

    @property
    def exact(self) -> Cells:
        """The values, with NaN in place of each limit."""
        return np.where(self.censoring, np.nan, self.values)


def read_numbers(y: Any, n_rows: int) -> tuple[tuple[str, ...], Measurements]:
    """Return the names and the cells of numeric targets."""
    frame = read_columns(y, n_rows)
    values, censoring = np.stack([measured_values(column, column.name) for column in frame], axis=2)
    return tuple(frame.columns), Measurements(values, censoring)


def in_order_of(wanted: tuple[str, ...], names: tuple[str, ...], values: Cells) -> Cells:
    """Put the columns in the model's order: by name if they have its targets' names, and else by position."""
    if len(names) != len(wanted):
        raise InputError(f"The model predicts {counted(len(wanted), 'target')}, but y has {len(names)}.")
    found = match_names(wanted, names)
    if len(found) == len(wanted):
        return values[:, [names.index(found[name]) for name in wanted]]
    if any(wanted.index(name) != names.index(match) for name, match in found.items()):
        raise InputError(f"The model predicts {list(wanted)}, but y has {list(names)}.")
    return values


def read_in_order(wanted: tuple[str, ...], y: Any, n_rows: int) -> Measurements:
    names, cells = read_numbers(y, n_rows)
    return Measurements(*(in_order_of(wanted, names, part) for part in cells))


def frame_in_order(wanted: tuple[str, ...], y: Any) -> Any:
    """Read a frame, or text such as "<0.5", in the model's order of targets. Return bare numbers as they are."""
    is_frame = isinstance(nw.from_native(y, pass_through=True), nw.DataFrame)
    if isinstance(y, Measurements) or not (is_frame or (np.ndim(y) and np.asarray(y).dtype.kind in "OU")):
        return y
    return read_in_order(wanted, y, len(y))


def read_known(known: Any, n_rows: int, wanted: tuple[str, ...]) -> Cells:
    """Read the targets that an autoregressive model is given at prediction, with NaN for the rest."""
    cells = np.full((n_rows, len(wanted)), np.nan)
    if known is None:
        return cells
    names, measured = read_numbers(known, n_rows)
    values = measured.exact
    if len(names) == len(wanted) and not match_names(wanted, names):
        return values
    if len(found := match_names(names, wanted)) < len(names):
        raise InputError(
            f"known must have a column for each of {list(wanted)}, or be a frame of some of them. It has {list(names)}."
        )
    if len(names) < len(wanted) and isinstance(known, np.ndarray | list | tuple):
        raise InputError(f"known must have {len(wanted)} columns, with NaN for what is not known. It has {len(names)}.")
    cells[:, [wanted.index(found[name]) for name in names]] = values
    return cells


def read_labels(y: Any, n_rows: int) -> tuple[str, Shaped[np.ndarray, " rows"], Shaped[np.ndarray, " rows"]]:
    """Return the target's name, its labels as they were given, and which rows have one."""
    frame = read_columns(y, n_rows)
    if frame.width != 1:
        raise InputError(
            f"A classifier takes one target column, not {frame.width}. If y is one-hot, give each row's class "
            "instead, as y.argmax(axis=1) or y.idxmax(axis=1) does."
        )
    column, labels = frame.to_series(), np.asarray(y)
    if column.dtype.is_float():
        values = measured_values(column, column.name)[0]
        present = ~np.isnan(values)
        if np.any(values[present] % 1) and len(np.unique(values[present])) > 2:
            raise InputError("Unknown label type: y is continuous. Use DeepGPRegressor, or give the classes as text.")
    else:
        present = column.is_not_null().to_numpy()
    return column.name, labels.ravel(), present


def read_per_row(values: Any, name: str, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    """Read a non-negative argument that has one value, one for each row, or (if `shape` allows) one for each cell."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if array.shape not in ((), shape[:1], shape):
        raise InputError(f"{name} must have one value for each of the {shape[0]} rows, not shape {array.shape}.")
    array = np.broadcast_to(array[:, None] if array.ndim == 1 < len(shape) else array, shape)
    if len(bad := np.argwhere(~(np.isfinite(array) & (array >= 0)))):
        raise InputError(
            f"{name} must be finite and not negative, but {named_rows(bad[:1, 0])} holds {array[tuple(bad[0])]}."
        )
    return array


def read_weights(sample_weight: Any, n_rows: int) -> Float[np.ndarray, " rows"]:
    return read_per_row(1.0 if sample_weight is None else sample_weight, "sample_weight", (n_rows,))


def read_noise(noise_std: Any, shape: tuple[int, ...]) -> Cells:
    return read_per_row(0.0 if noise_std is None else noise_std, "noise_std", shape)


def label_texts(labels: Shaped[np.ndarray, " rows"]) -> list[str]:
    return [str(label) for label in labels.tolist()]


def _spellings(labels: Shaped[np.ndarray, " n"]) -> list[str | None]:
    """Return the text that each label would become if it were written to a file and read back."""
    texts = as_labels(as_frame(labels.astype(object)[:, None]).to_series()).to_list()
    return [text.lower() if text and text.lower() in ("true", "false") else text for text in texts]


def class_codes(classes: Shaped[np.ndarray, " classes"], labels: Shaped[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Return each label's place in `classes`, or -1. Failing an exact match, 1, 1.0 and "1" are one class."""
    given = labels.tolist()
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    if others := list(set(given) - set(code_of)):
        by_text = {text: code for code, text in enumerate(_spellings(classes))}
        texts = _spellings(np.array(others, object))
        code_of |= {label: by_text.get(text, -1) for label, text in zip(others, texts, strict=True)}
    return np.array([code_of[label] for label in given], int)
