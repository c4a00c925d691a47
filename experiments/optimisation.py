"""Bayesian optimisation of five functions in 60 evaluations, beside our exact GP, Optuna's TPE and random search.

python experiments/optimisation.py
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from records import Records, grid, parser_for, start

import stratagp


class Problem(NamedTuple):
    function: Callable[[np.ndarray], float]
    bounds: list[tuple[float, float]]
    least: float


def branin(x: np.ndarray) -> float:
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def hartmann(x: np.ndarray) -> float:
    steepness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return -np.dot([1, 1.2, 3, 3.2], np.exp(-np.sum(steepness * (x - 1e-4 * np.array(centres)) ** 2, axis=1)))


def michalewicz(x: np.ndarray) -> float:
    return -np.sum(np.sin(x) * np.sin(np.array([1, 2]) * x**2 / np.pi) ** 20)


def cliff(x: np.ndarray, centre: tuple[float, float] = (0.6, 0.45)) -> float:
    """A bowl that is cut by a slanting cliff, as when a process is best just before it breaks down."""
    return np.sum((x - centre) ** 2) + 1.0 * (0.8 * x[0] + 0.6 * x[1] > 0.8)


PROBLEMS = {
    "Branin": Problem(branin, [(-5, 10), (0, 15)], 10 / (8 * np.pi)),
    "Hartmann-6": Problem(hartmann, [(0, 1)] * 6, -3.32236801141551),
    "Michalewicz-2": Problem(michalewicz, [(0, np.pi)] * 2, -1.80130341009855),
    # The bowl's floor lies 0.05 before the cliff, and then 0.09 beyond it.
    "cliff": Problem(cliff, [(0, 1)] * 2, 0.0),
    "cliff's edge": Problem(partial(cliff, centre=(0.7, 0.55)), [(0, 1)] * 2, 0.09**2),
}
METHODS = ("deep GP", "exact GP", "TPE", "random")


def run(problem: Problem, method: str, seed: int, count: int) -> tuple[list[float], list[float]]:
    """Each evaluation's value, and the CPU seconds that its suggestion took."""
    if method == "random":
        points = np.random.default_rng(seed).uniform(*np.transpose(problem.bounds), (count, len(problem.bounds)))
        return list(map(problem.function, points)), [0.0]
    space = {f"x{index}": bounds for index, bounds in enumerate(problem.bounds)}
    if method == "TPE":
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
        study.optimize(
            lambda trial: problem.function(np.array([trial.suggest_float(name, *space[name]) for name in space])), count
        )
        return [trial.value for trial in study.trials], [0.0]
    optimizer, seconds = stratagp.Optimizer(space, model=method.split()[0], random_state=seed), []
    for _ in range(count):
        began = time.process_time()
        (point,) = optimizer.ask()
        seconds.append(time.process_time() - began)
        optimizer.tell(point, problem.function(np.array([*point.values()])))
    return [value for _, value in optimizer.runs], seconds


def regrets(records: Records, problem: str, method: str) -> np.ndarray:
    return np.array([own["regret"] for own in records.where(problem=problem, method=method)])


def draw(records: Records, path: Path) -> None:
    problems = [name for name in PROBLEMS if records.where(problem=name)]
    figure = Figure(figsize=(3.2 * len(problems), 3.3), layout="constrained")
    for ax, problem in zip(figure.subplots(1, len(problems), squeeze=False)[0], problems, strict=True):
        for method in (method for method in METHODS if records.where(problem=problem, method=method)):
            low, middle, high = np.quantile(regrets(records, problem, method), [0.25, 0.5, 0.75], axis=0)
            evaluations = np.arange(len(middle)) + 1
            ax.plot(evaluations, middle, label=method)
            ax.fill_between(evaluations, low, high, alpha=0.15)
        ax.set(title=problem, xlabel="evaluations", yscale="log")
    figure.axes[0].set_ylabel("regret: median and quartiles")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=90)


def table(records: Records) -> str:
    columns = dict(zip(METHODS, ["stratagp", '`model="exact"`', "Optuna's TPE", "random"], strict=True))
    return grid(records, "problem", columns, lambda runs: f"{runs.regret.str[-1].median():.2g}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--problems", nargs="+", default=[*PROBLEMS], choices=PROBLEMS)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    arguments = parser.parse_args()
    records, (seeds, count) = start(arguments, "optimisation"), (1, 8) if arguments.quick else (10, 60)
    for name in arguments.problems:
        for method in arguments.methods:
            for seed in (seed for seed in range(seeds) if records.lacks(problem=name, method=method, seed=seed)):
                values, seconds = run(PROBLEMS[name], method, seed, count)
                regret = [float(f"{own:.3g}") for own in np.minimum.accumulate(values) - PROBLEMS[name].least]
                packages = ("optuna",) if method == "TPE" else ("stratagp", "jax")
                records.add(
                    packages, problem=name, method=method, seed=seed, regret=regret, cpu_seconds=max(seconds[-40:])
                )
    draw(records, records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
