"""Emulators of seven simulators, from 5 Latin hypercubes each, beside dgpsi and SMT's kriging.

python experiments/emulation.py [--problems NAME...] [--methods METHOD...]

Errors are in standard deviations of the output, at 2,000 random points. "default" is told nothing about the noise.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import records
import simulators
from scipy.special import ndtri
from scipy.stats import qmc

import stratagp

LEVELS = np.r_[0.05, 0.95, (np.arange(20) + 0.5) / 20]
# Each one's function, number of inputs, and runs for each input.
PROBLEMS = {
    "borehole": (simulators.borehole, 8, 10),
    "piston": (simulators.piston, 7, 10),
    "Ishigami": (simulators.ishigami, 3, 30),
    "Higdon": (simulators.higdon, 1, 30),
    "Genz discontinuous": (simulators.genz_discontinuous, 2, 40),
    "plateau": (simulators.plateau, 3, 20),
    "snap-through": (simulators.snap_through, 3, 40),
}
# From new rows to their means, and their quantiles at LEVELS.
Predict = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def ours(x: np.ndarray, y: np.ndarray, likelihood: str) -> Predict:
    model = stratagp.DeepGPRegressor(likelihood=likelihood).fit(x, y)
    return lambda new: ((predicted := model.predict_distribution(new)).mean, predicted.quantile(LEVELS))


def _normal(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return mean.ravel(), mean.ravel() + np.outer(ndtri(LEVELS), np.sqrt(np.abs(variance.ravel())))


def dgpsi(x: np.ndarray, y: np.ndarray) -> Predict:
    """The defaults of its R interface: two layers, with the inputs connected to the last, and 500 iterations."""
    from dgpsi import combine, dgp, emulator, kernel

    hidden = [kernel(length=np.ones(1), name="sexp") for _ in x.T]
    last = kernel(length=np.ones(1), name="sexp", scale_est=True, connect=np.arange(x.shape[1]))
    model = dgp(x, y[:, None], combine(hidden, [last]))
    model.train(N=500, disable=True)
    predict = emulator(model.estimate(), N=10).predict
    return lambda new: _normal(*predict(new))


def smt(x: np.ndarray, y: np.ndarray, correlation: str) -> Predict:
    from smt.surrogate_models import KRG

    model = KRG(theta0=[0.01] * x.shape[1], corr=correlation, print_global=False)
    model.set_training_values(x, y)
    model.train()
    return lambda new: _normal(model.predict_values(new), model.predict_variances(new))


METHODS = {
    "noise_free": partial(ours, likelihood="noise_free"),
    "default": partial(ours, likelihood="auto"),
    "dgpsi": dgpsi,
    "smt": partial(smt, correlation="squar_exp"),
    "smt Matérn": partial(smt, correlation="matern52"),
}


def run(name: str, method: str, seed: int) -> dict[str, float]:
    function, width, count = PROBLEMS[name]
    x, new = qmc.LatinHypercube(width, rng=seed).random(count * width), np.random.default_rng(0).random((2000, width))
    y, truth = function(x), function(new)
    # The peers expect a standardised output. Ours gets the simulator's own, as a user would give it.
    centre, scale = (0, 1) if method in ("noise_free", "default") else (y.mean(), y.std())
    y, truth, began = (y - centre) / scale, (truth - centre) / scale, time.process_time()
    predict = METHODS[method](x, y)
    seconds, (mean, quantiles) = time.process_time() - began, predict(new)
    errors = (truth - quantiles[2:]) / truth.std()
    return {
        "rmse": np.sqrt(np.mean((mean - truth) ** 2)) / truth.std(),
        "crps": 2 * np.mean(errors * (LEVELS[2:, None] - (errors < 0))),
        "cover": np.mean((quantiles[0] <= truth) & (truth <= quantiles[1])),
        "miss": np.abs(predict(x)[0] - y).max() / truth.std(),
        "cpu_seconds": seconds,
    }


def table(results: records.Records) -> str:
    def cell(runs: pd.DataFrame) -> str:
        means = runs.mean(numeric_only=True)
        return f"{means.rmse:.3g}, {means.crps:.3g}, {means.cover:.0%}, {runs.cpu_seconds.median():.1f} s"

    columns = {"noise_free": "stratagp", "dgpsi": "dgpsi", "smt": "SMT, RBF", "smt Matérn": "SMT, Matérn 5/2"}
    return records.grid(results, "problem", columns, cell)


def main() -> None:
    arguments = records.comparison_parser(__doc__, PROBLEMS, METHODS).parse_args()
    results = records.start(arguments, "emulation")
    for key in records.lacking_runs(results, arguments):
        package = "stratagp" if key["method"] in ("noise_free", "default") else key["method"].split()[0]
        results.add((package,), **key, **run(*key.values()))
    print(table(results))
    print(f"\nThe largest miss at a run is {results.frame(method='noise_free').miss.max():.1g}.")


if __name__ == "__main__":
    main()
