"""Spotting inputs that give the target away. Only a nearly perfect relation counts, since a strong one is useful."""

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.messages import listed, quoted

_SAMPLE_ROWS = 20_000
_MIN_ROWS = 20
_MIN_CORRELATION = 0.9995
_MAX_TERMS = 100


def find_leaks(frame: pl.DataFrame, target: str) -> list[str]:
    """Return a message for each column, or weighted sum of columns, that almost determines the target."""
    # Numbered, because Polars takes a name such as "*" for a pattern.
    titles = {str(place): name for place, name in enumerate(frame.columns)}
    key = str(frame.columns.index(target))
    frame = pl.DataFrame(dict(zip(titles, frame, strict=True))).fill_nan(None).drop_nulls(key)
    if frame.height > _SAMPLE_ROWS:
        frame = frame.sample(_SAMPLE_ROWS, seed=0)
    y = frame[key]
    if frame.height < _MIN_ROWS or y.n_unique() < 2:
        return []
    is_amount = y.dtype.is_numeric() and y.n_unique() > 2
    inputs = [column for column in frame if column.name != key and not column.dtype.is_nested()]
    findings = [([x.name], how) for x in inputs if (how := _amount_leak(x, y) if is_amount else _class_leak(x, y))]
    if is_amount and not findings and (terms := _summands(inputs, y)):
        findings = [(terms, "the target is a weighted sum of them")]
    return [
        f"{'Column' if len(names) == 1 else 'Columns'} {listed([quoted(titles[name]) for name in names])} "
        f"may give the target {quoted(target)} away: {how}. Drop what will not be known when you predict."
        for names, how in findings
    ]


def _amount_leak(x: pl.Series, y: pl.Series) -> str:
    if x.dtype.is_numeric():
        pair = pl.DataFrame({"x": x, "y": y}).drop_nulls()
        if pair.height >= max(_MIN_ROWS, len(y) // 2):
            ranks = pair.select(pl.corr(pl.col("x").rank(), pl.col("y").rank())).item()
            if ranks is not None and abs(ranks) >= _MIN_CORRELATION:
                return "the two rank the rows in the same order, or in reverse"
    return _lookup_leak(x, y)


def _class_leak(x: pl.Series, y: pl.Series) -> str:
    if how := _lookup_leak(x, y):
        return how
    if not x.dtype.is_numeric():
        return ""
    if _lookup_leak(x.is_null(), y):
        return "whether it is empty tells the class"
    ranges = pl.DataFrame({"x": x, "y": y}).drop_nulls().group_by("y")
    spans = ranges.agg(low=pl.col("x").min(), high=pl.col("x").max(), rows=pl.len()).sort("low")
    apart = spans.height == y.n_unique() and (spans["high"][:-1] < spans["low"][1:]).all()
    enough = spans["rows"].sum() - spans["rows"].to_numpy().max(initial=0) >= _MIN_ROWS / 2
    return "cutting it at fixed values gives the classes exactly" if apart and enough else ""


def _lookup_leak(x: pl.Series, y: pl.Series) -> str:
    """Describe the leak if rows with one value of x share their target, too often for chance or for repeated rows."""
    if 5 * x.n_unique() > len(x):
        return ""
    pairs = pl.DataFrame({"x": x, "y": y}).group_by("x", "y").len()
    misses = len(y) - pairs.group_by("x").agg(pl.col("len").max())["len"].sum()
    misses_without = len(y) - y.unique_counts().to_numpy().max()
    found = misses_without >= _MIN_ROWS / 2 and misses <= 0.005 * misses_without
    return "each of its values goes with a single value of the target" if found else ""


def _summands(inputs: list[pl.Series], y: pl.Series) -> list[str]:
    """Return the columns of which the target is an exact linear function, as a total is of its parts."""
    numeric = [x for x in inputs if x.dtype.is_numeric() and x.n_unique() > 1 and x.count() >= 0.8 * len(x)]
    if not 2 <= len(numeric) <= _MAX_TERMS:
        return []
    data: Float[np.ndarray, "rows columns"] = pl.DataFrame([*numeric, y]).cast(pl.Float64).to_numpy()
    data = data[np.isfinite(data).all(axis=1)]
    if len(data) < max(_MIN_ROWS, 3 * len(numeric)) or np.ptp(data[:, -1]) == 0:
        return []
    data = data / np.maximum(np.abs(data).max(axis=0), np.finfo(float).tiny)
    data = (data - data.mean(axis=0)) / np.maximum(data.std(axis=0), 1e-12)
    weights = np.linalg.lstsq(data[:, :-1], data[:, -1])[0]
    if np.std(data[:, :-1] @ weights - data[:, -1]) > 1e-6:
        return []
    return [x.name for x, weight in zip(numeric, weights, strict=True) if abs(weight) > 1e-5]
