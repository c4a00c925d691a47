"""Runs chosen for a threshold, beside AK-MCS (Echard et al. 2011) on scikit-learn's GP.

python experiments/reliability.py [--problems NAME...] [--methods METHOD...]

Both start from the same 12 runs of a Latin hypercube over ±5, and choose among the same pool: the 20,000 outermost
of a Monte Carlo sample, and 2,000 others. Inputs are standard normal, and the system fails below zero. AK-MCS adds one
run at a time, and stratagp two. Each one's chance is that of its mean, by quadrature. A search has settled once that
stays within 10% of the truth until its 70th run. `sensitivity` is then asked too.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd
import records
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import stratagp

_FIRST_RUNS, _MOST_RUNS, _BATCH = 12, 70, 2
Limit = Callable[[np.ndarray], np.ndarray]


def four_branches(x: np.ndarray) -> np.ndarray:
    along, across = np.abs(x.sum(axis=1)), np.abs(x[:, 0] - x[:, 1])
    return np.minimum(3 + 0.1 * across**2 - along / np.sqrt(2), 6 / np.sqrt(2) - across)


def cubic(x: np.ndarray) -> np.ndarray:
    return 0.5 * (x[:, 0] - 2) ** 2 - 1.5 * (x[:, 1] - 5) ** 3 - 3


# With the size of the Monte Carlo sample.
PROBLEMS = {"four branches": (four_branches, 10**6), "cubic": (cubic, 10**7)}


@cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    x = 13 * stats.qmc.Sobol(2, rng=0).random(2**15) - 6.5
    return x, 13**2 / len(x) * stats.norm.pdf(x).prod(axis=1)


def chance(limit: Limit) -> float:
    x, weights = _quadrature()
    return float((limit(x) < 0) @ weights)


def ak_mcs(limit: Limit, x: np.ndarray, pool: np.ndarray) -> Iterator[tuple[np.ndarray, Limit, bool]]:
    """The runs, the mean, and whether its own rule says to stop."""
    kernel = kernels.ConstantKernel(1, (1e-2, 1e5)) * kernels.RBF([3, 3], (0.3, 100))
    while True:
        model = GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True, n_restarts_optimizer=2, random_state=0)
        mean, std = model.fit(x, limit(x)).predict(pool, return_std=True)
        sureness = np.abs(mean) / (std + 1e-12)
        yield x, model.predict, sureness.min() >= 2
        x, pool = np.vstack([x, pool[sureness.argmin()]]), np.delete(pool, sureness.argmin(), axis=0)


def ours(limit: Limit, x: np.ndarray, pool: np.ndarray) -> Iterator[tuple[np.ndarray, Limit, bool]]:
    while True:
        model = stratagp.DeepGPRegressor(likelihood="noise_free").fit(x, limit(x))
        yield x, model.predict, False
        chosen = stratagp.most_informative(model, pool, _BATCH, len(x), threshold=0)
        x, pool = np.vstack([x, pool[chosen]]), np.delete(pool, chosen, axis=0)


METHODS = {"stratagp": ours, "AK-MCS": ak_mcs}


def search(name: str, method: str, seed: int) -> dict[str, object]:
    (limit, size), ratios, stops = PROBLEMS[name], {}, []
    sample, first = np.random.default_rng(seed).normal(size=(size, 2)), stats.qmc.LatinHypercube(2, rng=seed)
    pool = np.vstack([sample[:2000], sample[np.argsort(-np.sum(sample**2, axis=1))[:20_000]]])
    for x, mean, would_stop in METHODS[method](limit, 10 * first.random(_FIRST_RUNS) - 5, pool):
        ratios[len(x)] = chance(mean) / chance(limit)
        stops += [len(x)] * bool(would_stop)
        if len(x) >= _MOST_RUNS:
            break
    last_miss = max((count for count, ratio in ratios.items() if abs(ratio - 1) > 0.1), default=0)
    record = {
        "settled": min((count for count in ratios if count > last_miss), default=None),
        "stop": min(stops, default=None),
    }
    if method == "stratagp":
        found = stratagp.sensitivity(mean.__self__, dict.fromkeys(["x0", "x1"], stats.norm())).chance_below(0)
        record["stated"] = [round(value / chance(limit), 3) for value in (found, found.lower, found.upper)]
    return record


def table(results: records.Records) -> str:
    def cell(own: pd.DataFrame) -> str:
        counts = ", ".join("over 70" if pd.isna(count) else f"{count:.0f}" for count in own.settled.sort_values())
        stated = [ratios[0] for ratios in own.stated.dropna()]
        return counts + (f". It then states {min(stated):.2f} to {max(stated):.2f} of the truth." if stated else "")

    return records.grid(results, "problem", {name: name for name in METHODS}, cell)


def main() -> None:
    arguments = records.comparison_parser(__doc__, PROBLEMS, METHODS).parse_args()
    results = records.start(arguments, "reliability")
    for key in records.lacking_runs(results, arguments):
        results.add(**key, **search(*key.values()))
    print(table(results))


if __name__ == "__main__":
    main()
