"""Finding a few numbers in which a large table has fine detail, as a timetable has in its routes and times.

Training sees detail only among rows that its kernel takes for neighbours, so it would find these only by chance.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

from stratagp.core.batch import Batch
from stratagp.gp.experts import MOST_DENSE_ROWS

_MOST_SEARCHED, _MOST_FOUND = 32, 4
_N_PROBES, _N_NEIGHBOURS = 1500, 8
# Of the squared error that a linear model leaves, and that of the neighbours in all numbers.
_MOST_ERROR_SHARE = 0.8


def find_fine_detail(rows: Batch, numbers: list[int]) -> list[int]:
    """Places among `numbers`, chosen in turn by the error of the nearest neighbours. The rows are in a random order."""
    rows = rows.take(rows.observed[:, 0] > 0)
    if len(rows.x) <= MOST_DENSE_ROWS or not 1 < len(numbers) <= _MOST_SEARCHED:
        return []
    # Ties are broken, since a tree cannot split them.
    ranks = rankdata(rows.x[:, numbers], axis=0) + np.random.default_rng(0).uniform(0, 0.1, (len(rows.x), len(numbers)))
    y = rows.y[:, 0]

    def error(places: list[int]) -> float:
        probes, others = np.split(ranks[:, places], [_N_PROBES])
        nearest = KDTree(others, balanced_tree=False).query(probes, _N_NEIGHBOURS)[1]
        return float(np.mean((y[_N_PROBES:][nearest].mean(axis=1) - y[:_N_PROBES]) ** 2))

    everything, path = list(range(len(numbers))), [list[int]()]
    for _ in range(min(_MOST_FOUND, len(numbers) - 1)):
        path.append(min(([*path[-1], place] for place in everything if place not in path[-1]), key=error))
    best, linear = min(path[1:], key=error), np.c_[rows.x, np.ones(len(y))]
    of_linear = np.mean((y - linear @ np.linalg.lstsq(linear, y)[0])[:_N_PROBES] ** 2)
    # The steps view finds any function of a single number by itself.
    is_clear = len(best) > 1 and error(best) < _MOST_ERROR_SHARE * min(float(of_linear), error(everything))
    return best if is_clear else []
