"""Several goals under noise: the hypervolume after 60 runs, beside BoTorch's qLogNEHVI and Optuna, and a mixture.

python experiments/trade_offs.py [--problems NAME...] [--methods METHOD...]

The noise has 2% of each outcome's range as its std, which no method is told. The hypervolume is that of the runs'
true values. stratagp and BoTorch are given the reference point, and Optuna has no use for one.
"""

import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import records

import stratagp
from stratagp.decisions.pareto import hypervolume

N_RUNS, NOISE = 60, 0.02
Measure = Callable[[np.ndarray], np.ndarray]


class Problem(NamedTuple):
    """On the unit cube. Its outcomes are losses, and then any that must not be negative."""

    outcomes: Measure
    width: int
    reference: tuple[float, ...]
    best: float


def branin_currin(x: np.ndarray) -> np.ndarray:
    a, b = 15 * x[0] - 5, 15 * x[1]
    branin = (b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10
    ratio = np.polyval([2300, 1900, 2092, 60], x[0]) / np.polyval([100, 500, 4, 20], x[0])
    return np.array([branin, (1 - np.exp(-0.5 / max(x[1], 1e-12))) * ratio])


def in_a_disk(x: np.ndarray) -> np.ndarray:
    return np.r_[branin_currin(x), 50 - np.sum((15 * x - 7.5) ** 2)]


def vehicle_safety(x: np.ndarray) -> np.ndarray:
    """Mass, acceleration and intrusion, from five thicknesses (Liao et al. 2008)."""
    a, b, c, d, e = 1 + 2 * x
    mass = 1640.2823 + 2.3573285 * a + 2.3220035 * b + 4.5688768 * c + 7.7213633 * d + 4.4559504 * e
    acceleration = 6.5856 + 1.15 * a - 1.0427 * b + 0.9738 * c + 0.8364 * d - 0.3695 * a * d + 0.0861 * a * e
    acceleration += 0.3628 * b * d - 0.1106 * a**2 - 0.3437 * c**2 + 0.1764 * d**2
    intrusion = -0.0551 + 0.0181 * a + 0.1024 * b + 0.0421 * c - 0.0073 * a * b + 0.024 * b * c - 0.0118 * b * d
    intrusion += -0.0204 * c * d - 0.008 * c * e - 0.0241 * b**2 + 0.0109 * d**2
    return np.array([mass, acceleration, intrusion])


PROBLEMS = {
    "Branin-Currin": Problem(branin_currin, 2, (18, 6), 59.360),
    "constrained": Problem(in_a_disk, 2, (80, 12), 608.40),
    "vehicle safety": Problem(vehicle_safety, 5, (1864.72022, 11.81993945, 0.2903999384), 246.82),
}


def ours(problem: Problem, measure: Measure, n_outcomes: int, seed: int) -> Iterator[np.ndarray]:
    names, n_goals = [f"y{index}" for index in range(n_outcomes)], len(problem.reference)
    ends = [(None, worst) for worst in problem.reference] + [(0, None)] * (n_outcomes - n_goals)
    space, limits = {f"x{index}": (0, 1) for index in range(problem.width)}, dict(zip(names, ends, strict=True))
    optimizer = stratagp.Optimizer(space, dict.fromkeys(names[:n_goals], "minimize"), limits=limits, random_state=seed)
    while True:
        [point] = optimizer.ask()
        yield (x := np.array([*point.values()]))
        optimizer.tell(point, dict(zip(names, measure(x), strict=True)))


def botorch(problem: Problem, measure: Measure, n_outcomes: int, seed: int) -> Iterator[np.ndarray]:
    """With the settings of its tutorials, and its default model."""
    import torch
    from botorch.acquisition.multi_objective import IdentityMCMultiOutputObjective, logei
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import ModelListGP, SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import SumMarginalLogLikelihood

    torch.manual_seed(seed)
    n_goals, bounds = len(problem.reference), torch.tensor([[0.0], [1.0]]).double().repeat(1, problem.width)
    X = torch.quasirandom.SobolEngine(problem.width, scramble=True, seed=seed).draw(2 * problem.width + 2).double()
    yield from X.numpy()
    Y = -torch.tensor(np.array([*map(measure, X.numpy())]))
    while True:
        model = ModelListGP(*(SingleTaskGP(X, column[:, None]) for column in Y.T))
        fit_gpytorch_mll(SumMarginalLogLikelihood(model.likelihood, model))
        acquisition = logei.qLogNoisyExpectedHypervolumeImprovement(
            model,
            [-worst for worst in problem.reference],
            X,
            objective=IdentityMCMultiOutputObjective(list(range(n_goals))),
            constraints=[lambda samples: samples[..., -1]] if n_outcomes > n_goals else None,
            prune_baseline=True,
        )
        x = optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512, options={"maxiter": 200})[
            0
        ].detach()
        yield x[0].numpy()
        X, Y = torch.cat([X, x]), torch.cat([Y, -torch.tensor(measure(x[0].numpy()))[None]])


def optuna(problem: Problem, measure: Measure, n_outcomes: int, seed: int) -> Iterator[np.ndarray]:
    """Its multivariate TPE."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    n_goals = len(problem.reference)
    excess = (lambda trial: trial.user_attrs["excess"]) if n_outcomes > n_goals else None
    sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constraints_func=excess)
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * n_goals)
    while True:
        trial = study.ask()
        yield (x := np.array([trial.suggest_float(f"x{index}", 0, 1) for index in range(problem.width)]))
        trial.set_user_attr("excess", (-(y := measure(x))[n_goals:]).tolist())
        study.tell(trial, y[:n_goals].tolist())


METHODS = {"stratagp": ours, "botorch": botorch, "optuna": optuna}


def run(problem: Problem, method: str, seed: int, count: int) -> dict[str, float]:
    generator, n_goals = np.random.default_rng(seed), len(problem.reference)
    noise = NOISE * np.ptp([*map(problem.outcomes, np.random.default_rng(0).random((2000, problem.width)))], axis=0)
    points = METHODS[method](problem, lambda x: generator.normal(problem.outcomes(x), noise), len(noise), seed)
    values, times = zip(
        *((problem.outcomes(x), time.process_time()) for x in itertools.islice(points, count)), strict=True
    )
    met = np.array(values)[np.all(np.array(values)[:, n_goals:] >= 0, axis=1), :n_goals]
    share = hypervolume(met, np.array(problem.reference, float)) / problem.best
    return {"share": share, "cpu_seconds": float(np.median(np.diff(times)[count // 2 :]))}


def formulation(resin: float, hardener: float, filler: float, solvent: float) -> dict[str, float]:
    cure = np.exp(-8 * (hardener / (resin + 0.05) - 0.45) ** 2)
    return {
        "strength": 60 * cure * (resin + hardener) + 90 * filler * resin * cure - 25 * solvent,
        "cost": 6 * resin + 9 * hardener + 0.8 * filler + 1.5 * solvent,
        "viscosity": 150 * np.exp(4 * filler + 1.5 * resin - 6 * solvent),
    }


PARTS = {"resin": (0.2, 0.8), "hardener": (0.05, 0.4), "filler": (0, 0.6), "solvent": (0, 0.3)}


def formulator(seed: int) -> stratagp.Optimizer:
    return stratagp.Optimizer(
        PARTS,
        {"strength": "maximize", "cost": "minimize"},
        limits={"viscosity": (None, 400)},
        constraints=["resin + hardener + filler + solvent == 1"],
        steps=dict.fromkeys(PARTS, 0.05),
        random_state=seed,
    )


def mixture(seed: int, count: int) -> dict[str, float]:
    """Four parts in steps of 0.05, two goals and a limit. The best hypervolume is that of the whole grid."""
    space, optimizer = PARTS, formulator(seed)
    grid = [
        dict(zip(space, point, strict=True))
        for point in itertools.product(*(np.arange(low, high + 0.01, 0.05).round(2) for low, high in space.values()))
        if abs(sum(point) - 1) < 1e-9
    ]
    generator = np.random.default_rng(seed)
    for _ in range(count // 4):
        points = optimizer.ask(4)
        results = [formulation(**point) for point in points]
        optimizer.tell(points, [{name: y * generator.normal(1, NOISE) for name, y in own.items()} for own in results])

    def volume(points: list[dict[str, float]]) -> float:
        results = [own for point in points if (own := formulation(**point))["viscosity"] <= 400]
        return hypervolume(
            np.reshape([[-own["strength"], own["cost"]] for own in results], (-1, 2)), np.array([0, 7.0])
        )

    tried = [point for point, _ in optimizer.runs]
    return {"share": volume(tried) / volume(grid), "off_grid": sum(point not in grid for point in tried)}


def table(results: records.Records) -> str:
    def cell(runs: pd.DataFrame) -> str:
        seconds = runs.get("cpu_seconds", pd.Series()).median()
        return f"{runs.share.median():.3f} ({len(runs)})" + f", {seconds:.1f} s" * bool(seconds > 0.05)

    columns = {"stratagp": "stratagp", "botorch": "BoTorch's qLogNEHVI", "optuna": "Optuna's TPE"}
    return records.grid(results, "problem", columns, cell)


def main() -> None:
    parser = records.parser_for(__doc__)
    parser.add_argument("--problems", nargs="+", default=[*PROBLEMS, "mixture"], choices=[*PROBLEMS, "mixture"])
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    arguments = parser.parse_args()
    results = records.start(arguments, "trade_offs")
    warnings.simplefilter("ignore")
    for seed, name, method in itertools.product(
        [0] if arguments.quick else arguments.seeds, arguments.problems, arguments.methods
    ):
        if not results.lacks(problem=name, method=method, seed=seed) or (name == "mixture" and method != "stratagp"):
            continue
        count = 12 if arguments.quick else 40 if name == "mixture" else N_RUNS
        scores = mixture(seed, count) if name == "mixture" else run(PROBLEMS[name], method, seed, count)
        results.add((method,), problem=name, method=method, seed=seed, **scores)
    print(table(results))


if __name__ == "__main__":
    main()
