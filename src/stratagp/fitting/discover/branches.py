"""Finding a target with two branches, as from an unrecorded switch. That is a cliff whose side is left to chance."""

import numpy as np

from stratagp.common.shapes import Column, Rows
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.fitting.discover.pilot import Pilot, censored_pilot
from stratagp.gp import Sites
from stratagp.gp.cliff import Cliff, Sides
from stratagp.gp.experts import condition
from stratagp.gp.rules import Limits
from stratagp.gp.views import View

_FEWEST_ROWS, _FEWEST_VALUES, _MOST_ROWS, _N_ROUNDS = 40, 20, 400, 3
_LEAST_SHARE = 0.08
# Of the errors' variance, the share that a split leaves. For normal errors it is 0.36, and for uniform ones 0.25.
_HINTED_SHARE, _MOST_SHARE = 0.27, 0.14


def _split(errors: Column) -> tuple[Sides, float]:
    """The two sides that leave the least variance, and its share of the whole."""
    ordered, counts = np.sort(errors - errors.mean()), np.arange(1, len(errors))
    explained = np.cumsum(ordered)[:-1] ** 2 / (counts * counts[::-1])
    best = explained.argmax()
    return np.where(errors - errors.mean() > ordered[best], 1.0, -1.0), 1 - explained[best] / (errors.var() + 1e-300)


def _is_even(sides: Sides) -> bool:
    return abs(sides.mean()) < 1 - 2 * _LEAST_SHARE


def _left_out(view: View, x: Rows, y: Column, seed: int) -> Column:
    return condition(*Pilot.fit(view, x, Sites.of(y[:, None]), seed)).left_out.mean[:, 0]


def _branches(view: View, x: Rows, y: Column, sides: Sides, new: Rows, seed: int) -> tuple[Column, Column]:
    """Each branch's value at some rows, from a GP of its own."""
    pilots = (Pilot.fit(view, x[sides == side], Sites.of(y[sides == side, None]), seed) for side in (-1, 1))
    low, high = (condition(*pilot).experts(new)[:, 0] for pilot in pilots)
    return low, high


def find_branches(view: View, rows: Batch, seed: int) -> tuple[Cliff, Sides] | None:
    """For rows of one target, in a random order: the chance of each branch, and each row's own."""
    some = rows.take(rows.observed[:, 0] > 0).take(slice(_MOST_ROWS))
    x, y = some.x, some.y[:, 0]
    if len(y) < _FEWEST_ROWS or len(np.unique(y)) < _FEWEST_VALUES:
        return None
    sides, share = _split(errors := y - _left_out(view, x, y, seed))
    if share > _HINTED_SHARE or not _is_even(sides):
        return None
    for _ in range(_N_ROUNDS):
        low, high = _branches(view, x, y, sides, rows.x, seed)
        of_all = np.where(np.abs(rows.y[:, 0] - high) < np.abs(rows.y[:, 0] - low), 1.0, -1.0)
        if not _is_even(sides := of_all[rows.observed[:, 0] > 0][: len(y)]):
            return None
    within = [y[own] - _left_out(view, x[own], y[own], seed) for own in (sides < 0, sides > 0)]
    if np.mean(np.concatenate(within) ** 2) > _MOST_SHARE * np.mean(errors**2):
        return None
    latent = censored_pilot(view, x, Limits(0 * sides, sides), np.ones(len(x)), None, seed)[0]
    return Cliff(replace(latent, prepared=None), sides, blur=latent.kernel.noise**0.5), of_all
