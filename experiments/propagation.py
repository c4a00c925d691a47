"""What is asked of an emulator: Sobol indices, a failure probability, whole curves, and contributions.

python experiments/propagation.py [--parts PART...]
"""

import time
import warnings
from collections.abc import Iterator

import numpy as np
import records
import simulators
from scipy.stats import qmc

import stratagp

CUBE = {f"x{index}": (0, 1) for index in range(3)}
Results = Iterator[dict]


def emulator(function: object, count: int, seed: int) -> stratagp.DeepGPRegressor:
    x = qmc.LatinHypercube(3, rng=seed).random(count)
    return stratagp.DeepGPRegressor(likelihood="noise_free").fit(x, function(x))


def sobol() -> Results:
    """From 300 runs of Ishigami's function."""
    found = stratagp.sensitivity(emulator(simulators.ishigami, 300, 0), CUBE)
    indices = np.array([[*found.first.values()], [*found.total.values()]])
    yield {"largest_error": np.abs(indices - [[0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]]).max()}


def failure() -> Results:
    """The 95% band for the chance of snapping through, from each of 20 designs of 60 runs."""
    truth = np.mean(simulators.snap_through(qmc.Sobol(3, rng=0).random(2**15)) > 1)
    for seed in range(20):
        chance = stratagp.sensitivity(emulator(simulators.snap_through, 60, seed), CUBE).chance_above(1)
        yield {
            "truth": truth,
            "width": chance.upper - chance.lower,
            "held": float(chance.lower <= truth <= chance.upper),
        }


def curves() -> Results:
    """The correlation between the errors at neighbouring times, for 60 curves of 200 values."""
    model, new = emulator(simulators.ringing, 60, 0), np.random.default_rng(0).random((500, 3))
    predicted, truth = model.predict_distribution(new), simulators.ringing(new)
    lower, upper = predicted.interval(0.9)
    errors = {"real": truth - predicted.mean, "drawn": predicted.sample(1)[0] - predicted.mean}
    yield {name: np.diag(np.corrcoef(values.T), 1).mean() for name, values in errors.items()} | {
        "cover": np.mean((lower <= truth) & (truth <= upper))
    }


def contributions() -> Results:
    """The CPU seconds to fit 1,000 rows of 20 columns, and to explain them."""
    generator = np.random.default_rng(0)
    x, began = generator.normal(size=(1000, 20)), time.process_time()
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.2 * x[:, 3:].sum(axis=1) + 0.2 * generator.normal(size=1000)
    model, fitted = stratagp.DeepGPRegressor().fit(x, y), time.process_time()
    model.explain(x)
    yield {"fit_seconds": fitted - began, "explain_seconds": time.process_time() - fitted}


PARTS = {part.__name__: part for part in (sobol, failure, curves, contributions)}


def main() -> None:
    parser = records.parser_for(__doc__, quick=False)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    arguments = parser.parse_args()
    results = records.start(arguments, "propagation")
    warnings.simplefilter("ignore")
    for name in arguments.parts:
        if results.lacks(part=name):
            runs = list(PARTS[name]())
            results.add(part=name, runs=len(runs), **{key: np.mean([run[key] for run in runs]) for key in runs[0]})
        print(PARTS[name].__doc__, *results.where(part=name), sep="\n  ")


if __name__ == "__main__":
    main()
