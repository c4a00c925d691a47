"""`infer_parameters`, checked by simulation: true values are drawn from the prior, and measured with noise.

python experiments/inference.py [--problems NAME...] [--count N]

The oracle is the same posterior, with the true simulator in the emulator's place. For "wrong", the measured thing has
a term that the simulator lacks. "five" is timed beside its emulator's fit.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import records
from scipy.stats import qmc

import stratagp
from stratagp.analysis.inference import posterior_of
from stratagp.analysis.measurements import Measurements

_TIMES, _LEVEL = np.linspace(0, 1, 30), 0.9


def cooling(x: np.ndarray) -> np.ndarray:
    start, rate, room, time = x.T
    return 0.5 * room + (1 + start) * np.exp(-(1.5 + 3 * rate) * time)


def ringing(x: np.ndarray) -> np.ndarray:
    size, damping, pitch = x.T[..., None]
    return (1 + size) * np.exp(-(1 + 2 * damping) * _TIMES) * np.cos((5 + 2 * pitch) * _TIMES)


def two_rates(x: np.ndarray) -> np.ndarray:
    return cooling(x[:, [0, 1, 2, 5]]) + 0.5 * x[:, 3] * np.sin((4 + 2 * x[:, 4]) * x[:, 5])


class Problem(NamedTuple):
    simulator: Callable[[np.ndarray], np.ndarray]
    n_parameters: int
    n_runs: int
    times: np.ndarray | None  # at which it is measured, if the time is an input
    count: int
    noise: float = 0.05
    missed: float = 0.0  # the size of the term that the simulator lacks

    def __call__(self, parameters: np.ndarray) -> np.ndarray:
        """Of the shape (points, rows, outputs)."""
        if self.times is None:
            return self.simulator(parameters)[:, None]
        x = np.c_[parameters.repeat(len(self.times), axis=0), np.tile(self.times, len(parameters))]
        return self.simulator(x).reshape(len(parameters), -1, 1)


PROBLEMS = {
    "numbers": Problem(cooling, 3, 50, np.linspace(0.05, 0.95, 6), 200),
    "curves": Problem(ringing, 3, 30, None, 200),
    "wrong": Problem(cooling, 3, 50, np.linspace(0.05, 0.95, 12), 40, missed=0.2),
    "five": Problem(two_rates, 5, 100, np.linspace(0.05, 0.95, 10), 5),
}


@dataclass(frozen=True)
class Oracle(Measurements):
    problem: Problem

    def predicted(self, scores: np.ndarray) -> np.ndarray:
        return np.array([means := self.problem(self.parameters(scores).to_numpy()), 0 * means])

    def error_correlations(self, scores: np.ndarray, seed: int) -> np.ndarray:
        return np.eye(self.values.size)


@cache
def emulator(name: str, design: int) -> tuple[stratagp.DeepGPRegressor, float]:
    problem, began = PROBLEMS[name], time.process_time()
    x = qmc.LatinHypercube(problem.n_parameters + (problem.times is not None), rng=design).random(problem.n_runs)
    return stratagp.DeepGPRegressor(likelihood="noise_free").fit(x, problem.simulator(x)), time.process_time() - began


def trial(name: str, seed: int) -> dict[str, object]:
    problem, generator, (model, fit_seconds) = PROBLEMS[name], np.random.default_rng(seed), emulator(name, seed // 40)
    truth, given = generator.random(problem.n_parameters), None if problem.times is None else problem.times[:, None]
    y = problem(truth[None])[0] + (problem.missed and problem.missed * np.sin(7 * given))
    y, priors = generator.normal(y, problem.noise), {f"x{place}": (0, 1) for place in range(len(truth))}
    began = time.process_time()
    found = stratagp.infer_parameters(model, y, priors, given, problem.noise, level=_LEVEL, random_state=seed)
    seconds = time.process_time() - began
    best = posterior_of(Oracle(**vars(found.measurements), problem=problem), problem.noise, _LEVEL, seed)
    (low, high), ends = (np.transpose([[e.lower, e.upper] for e in own.parameters.values()]) for own in (found, best))
    return {
        "covered": float(np.mean((low <= truth) & (truth <= high))),
        "width": float(np.mean((high - low) / np.diff(ends, axis=0))),
        "misfit": any("No parameters" in caution for caution in found.cautions),
        "stuck": any("converged" in caution for caution in found.cautions),
        "fits": seconds / fit_seconds,
    }


def table(results: records.Records) -> str:
    def row(name: str, own: pd.DataFrame) -> list[str]:
        shares = (f"{own[column].mean():.1%}" for column in ("covered", "misfit", "stuck"))
        return [name, str(len(own)), *shares, f"{own.width.mean():.2f}", f"{own.fits.mean():.1f}"]

    header = ["problem", "trials", "90% coverage", "said not to fit", "said not to converge", "width over the oracle's"]
    runs = results.frame()
    return records.markdown([*header, "time, in fits"], [row(name, runs[runs.problem == name]) for name in PROBLEMS])


def main() -> None:
    parser = records.parser_for(__doc__, quick=False)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=list(PROBLEMS))
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--count", type=int)
    arguments = parser.parse_args()
    results = records.start(arguments, "inference")
    warnings.simplefilter("ignore")
    for name in arguments.problems:
        for seed in range(arguments.first, arguments.first + (arguments.count or PROBLEMS[name].count)):
            if results.lacks(problem=name, seed=seed):
                results.add(problem=name, seed=seed, **trial(name, seed))
    print(table(results))


if __name__ == "__main__":
    main()
