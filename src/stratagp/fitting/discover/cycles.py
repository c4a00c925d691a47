"""Finding inputs in which a target is periodic, such as a month's number, by the periodogram."""

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Column
from stratagp.core.batch import Batch

_MOST_ROWS = 1000
_MOST_SEARCHED_COLUMNS = 30
# The range of the number of periods across an input. With fewer, an ordinary kernel fits well enough.
_FEWEST_TURNS, _MOST_TURNS = 4, 200
# The share of the variance, beyond a smooth trend, that a cycle must explain.
_LEAST_SHARE = 0.25
# Noise reaches this log likelihood ratio at one of a thousand frequencies about once in a million columns.
_LEAST_GAIN = 20.0


def _amplitudes(x: Column, residual: Column, frequencies: Float[np.ndarray, " n"]) -> Float[np.ndarray, "2 n"]:
    angles = np.outer(frequencies.astype(np.float32), x.astype(np.float32))
    return 2 * np.array([np.sin(angles) @ residual, np.cos(angles) @ residual]) / len(x)


def _frequency(x: Column, y: Column, trends: Float[np.ndarray, "rows _"]) -> float | None:
    # On a grid, frequencies above half the number of distinct values are aliases of lower ones.
    most_turns = min(len(np.unique(x)) / 2.5, _MOST_TURNS)
    if most_turns < 2 * _FEWEST_TURNS:
        return None
    smooth = np.column_stack([trends, x**2, x**3])
    residual, turn = y - smooth @ np.linalg.lstsq(smooth, y)[0], 2 * np.pi / np.ptp(x)
    coarse = turn * np.arange(_FEWEST_TURNS, most_turns, 0.2)
    fine = coarse[np.sum(_amplitudes(x, residual, coarse) ** 2, axis=0).argmax()] + turn * np.linspace(-0.2, 0.2, 41)
    best = fine[np.sum(_amplitudes(x, residual, fine) ** 2, axis=0).argmax()]
    # A bump or a step has high frequencies too, but only a cycle keeps its phase and size in each part of the range.
    whole = _amplitudes(x, residual, best[None])[:, 0]
    parts = [_amplitudes(x[rows], residual[rows], best[None])[:, 0] for rows in np.array_split(np.argsort(x), 3)]
    share = whole @ whole / 2 / max(residual.var(), 1e-12)
    is_clear = share > max(_LEAST_SHARE, 1 - np.exp(-2 * _LEAST_GAIN / len(x)))
    turns_in_bulk = np.ptp(np.quantile(x, [0.1, 0.9])) * best / (2 * np.pi)
    is_steady = min(part @ whole for part in parts) > 0.5 * whole @ whole and turns_in_bulk > 0.7 * _FEWEST_TURNS
    return float(best) if is_clear and is_steady else None


def find_cycles(rows: Batch, numbers: list[int]) -> dict[int, float]:
    """Map each feature in `numbers` in which the first target is clearly periodic to its angular frequency."""
    rows = rows.take(rows.observed[:, 0] > 0).subset(_MOST_ROWS)
    if len(numbers) > _MOST_SEARCHED_COLUMNS or len(rows.x) < 4 * rows.x.shape[1]:
        return {}
    trends = np.column_stack([np.ones(len(rows.x)), rows.x])
    found = {feature: _frequency(rows.x[:, feature], rows.y[:, 0], trends) for feature in numbers}
    return {feature: frequency for feature, frequency in found.items() if frequency}
