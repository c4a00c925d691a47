"""Maximising a score over a region: by random points, then by random local moves, and finally by gradients."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.optimize import Bounds, minimize

from stratagp.core.arrays import row_blocks
from stratagp.decisions.region import Region
from stratagp.decisions.space import Codes, Column

Score = Callable[[Codes], Column]
_BLOCK_POINTS = 1024
_RANDOM_POINTS, _NEARBY_POINTS = 768, 256
_N_STARTS, _N_NEIGHBOURS = 6, 24
# The rounds of local moves: few if gradients can refine every input afterwards, and otherwise many.
_FEW_ROUNDS, _MANY_ROUNDS = 2, 10
_MOST_ITERATIONS, _DIFFERENCE = 20, 1e-5


def scores_of(score: Score, codes: Codes) -> Column:
    """Score points in blocks, with a very low finite score in place of NaN or -inf."""
    blocks = [score(codes[block]) for block in row_blocks(len(codes), _BLOCK_POINTS)]
    return np.nan_to_num(np.concatenate([[], *blocks]), nan=-1e300, neginf=-1e300)


def _climbed(score: Score, region: Region, starts: Codes, places: list[int]) -> Codes:
    """Improve all starting points at once by L-BFGS with finite differences, in the inputs with indices `places`."""
    numbers = [region.space.numbers[place] for place in places]

    def moved(units: Float[np.ndarray, "... starts places"]) -> Codes:
        codes = np.broadcast_to(starts, (*units.shape[:-1], starts.shape[1])).copy()
        for index, (place, number) in enumerate(zip(places, numbers, strict=True)):
            codes[..., place] = number.from_unit(units[..., index])
        return codes.reshape(-1, starts.shape[1])

    def loss(flat: Float[np.ndarray, " cells"]) -> tuple[float, Float[np.ndarray, " cells"]]:
        steps = _DIFFERENCE * np.eye(len(places) + 1, len(places), -1)[:, None]
        values = scores_of(score, moved(flat.reshape(len(starts), -1) + steps))
        values = np.maximum(values, -1e12).reshape(len(steps), -1)
        return -values[0].sum(), ((values[0] - values[1:]) / _DIFFERENCE).T.ravel()

    first = np.transpose([number.to_unit(starts[:, place]) for place, number in zip(places, numbers, strict=True)])
    options = {"maxiter": _MOST_ITERATIONS, "maxfun": 2 * _MOST_ITERATIONS, "ftol": 1e-5}
    codes = moved(minimize(loss, first.ravel(), jac=True, bounds=Bounds(0, 1), options=options).x.reshape(first.shape))
    for place, number in zip(places, numbers, strict=True):
        codes[:, place] = number.snapped(codes[:, place])
    return codes


def _leading(region: Region, codes: Codes, scores: Column) -> Codes:
    """Return the few points with the highest scores that are not close to each other."""
    codes, chosen = codes[np.argsort(-scores)[:256]], list[np.ndarray]()
    while len(codes) and len(chosen) < _N_STARTS:
        chosen.append(codes[0])
        codes = codes[region.space.gaps(codes, codes[:1])[:, 0] > 0.1]
    return np.array(chosen)


def promising_points(
    score: Score, region: Region, leaders: Codes, generator: np.random.Generator, is_local: bool = False
) -> tuple[Codes, Column]:
    """Search the region for high scores, and return all points that were tried with their scores.

    The search starts near the `leaders`, and also from random points everywhere unless `is_local`.
    """

    def near(centres: Codes, count: int, least: float, most: float) -> Codes:
        distances = np.exp(generator.uniform(np.log(least), np.log(most), count))
        return region.near(np.resize(centres, (count, centres.shape[1])), distances, generator)

    def with_more(more: Codes) -> tuple[Codes, Column]:
        return np.vstack([codes, more]), np.r_[scores, scores_of(score, more)]

    scores = scores_of(score, codes := leaders if is_local else region.sample(_RANDOM_POINTS, generator))
    if len(leaders):
        codes, scores = with_more(near(generator.permutation(leaders), _NEARBY_POINTS, 0.003, 0.3))
    smooth = region.smooth_places
    n_rounds = _FEW_ROUNDS if len({*smooth, *region.fixed}) == codes.shape[1] else _MANY_ROUNDS
    for most in np.geomspace(0.3, 0.03, n_rounds) / (5 if is_local else 1):
        codes, scores = with_more(near(_leading(region, codes, scores), _N_STARTS * _N_NEIGHBOURS, most / 20, most))
    return with_more(_climbed(score, region, _leading(region, codes, scores), smooth)) if smooth else (codes, scores)
