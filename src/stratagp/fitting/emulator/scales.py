"""Chooses whether to model the logarithm of a simulator's result, by the held-out error in the result's own units."""

from dataclasses import replace
from typing import Any

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.row_numbers import named_row
from stratagp.common.shapes import Column, Rows
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Numbers
from stratagp.fitting.contracts import Simulator
from stratagp.fitting.discover.target_scale import best_scale, logged_scale, side_by_side
from stratagp.fitting.kriging import MOST_FITTED_RUNS, Runs, Template
from stratagp.fitting.settings import NOISE_FREE
from stratagp.gp.warps import InputWarp

_FEWEST_RUNS = 12
_CLEAR_GAIN = 0.85
# The transform stays a logarithm for this many of its standard deviations beyond the observed results, before it turns
# linear. The corners of a simulator's input space give more extreme results that follow the same law.
_ROOM = 1.5
_SAME_RESULT = 1e-3  # in standard deviations


def _logarithms(y: Column, may_shift: bool) -> list[TargetScale]:
    """Return the candidate logarithms: the plain one and, if `may_shift`, one shifted to start near the short tail."""
    sign, ones = np.sign(np.sum((y - y.mean()) ** 3)) or 1, np.ones(len(y))
    low, middle, scales = np.min(sign * y), np.median(sign * y), []
    plain, shifted = (1, y.min(), y.min()), (sign, low, 0.5 * (middle - low))
    for side, end, gap in (plain, shifted) if may_shift else (plain,):
        if 0 < gap < 20 * np.ptp(y):
            curve = (scale := logged_scale(y, ones, side, end, gap)).shifted_log
            assert curve is not None
            scales.append(replace(scale, shifted_log=curve._replace(low=curve.low - _ROOM, high=curve.high + _ROOM)))
    return scales


def _simulator_scale(x: Rows, y: Column, levels: Column, usual_noise: float) -> TargetScale:
    """Return the best transform of one result, as judged on the runs of the cheapest fidelity."""
    x, y, levels = (part[~np.isnan(y)] for part in (x, y, levels))
    plain = TargetScale.fit(y[:, None], np.ones(len(y)))
    some = np.random.default_rng(0).permutation(np.flatnonzero(levels == levels.min()))
    if len(np.unique(y[some])) < _FEWEST_RUNS:
        return plain
    # A plain logarithm turns a ratio between levels into an offset, where a shifted one would bend it.
    scales = _logarithms(y, may_shift=not np.ptp(levels))
    x, y = x[some[:MOST_FITTED_RUNS]], y[some[:MOST_FITTED_RUNS]]

    def score(scale: TargetScale) -> float:
        runs = Runs(x, scale.to_model(y[:, None])[:, 0], np.ones(len(y)))
        fit = Template(InputWarp.identity(x.shape[1]), 2.5, usual_noise).fit(runs, np.zeros(0), 30)
        errors = y - scale.to_units(fit.posterior.leave_one_out().mean[:, None])[:, 0]
        return -0.5 * np.log(np.mean((errors / plain.scale) ** 2) + 1e-300)

    return best_scale(plain, ([scale] for scale in scales), score, -np.log(_CLEAR_GAIN)) if scales else plain


def _refuse_contradictions(x: Rows, data: Dataset, levels: Column) -> None:
    rows, y = np.flatnonzero(data.used), Numbers.fit(data).encode(data)[0][data.used]
    sets = number_distinct(x[rows].round(7), levels)
    for row in np.flatnonzero(np.any(np.abs(y - y[first_rows(sets)[sets]]) > _SAME_RESULT, axis=1)):
        raise InputError(
            f"{named_row(rows[first_rows(sets)[sets[row]]], rows[row])} have the same "
            f'inputs and different results, so they are not "{NOISE_FREE}". Use the default likelihood.'
        )


def simulator_targets(x: Rows, data: Dataset, simulator: Simulator, bounds: Any) -> Numbers:
    """Return the encoder of a simulator's results, within the `bounds` that the user gave."""
    if simulator.is_exact:
        _refuse_contradictions(x, data, simulator.levels)
    numbers, x, y = Numbers.fit(data), x[data.used], data.targets[data.used]
    for name in np.compress(np.isnan(y[simulator.levels == simulator.levels.max()]).all(axis=0), data.target_names):
        raise InputError(f"The target {str(name)!r} has no value at the highest fidelity.")
    if not simulator.has_curves:
        with one_blas_thread():
            scales = [_simulator_scale(x, values, simulator.levels, simulator.usual_noise) for values in y.T]
        numbers = replace(numbers, scale=side_by_side(scales))
    return numbers.within_shown(Bounds.fit(data, bounds), data)
