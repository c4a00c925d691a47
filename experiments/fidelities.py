"""Five multi-fidelity problems of Cutajar et al. (2019), on 5 designs each, beside the models of SMT and Emukit.

python experiments/fidelities.py [--problems NAME...] [--methods METHOD...]

Each level has a Latin hypercube of its own. The error is in standard deviations of the output, at 1,000 points.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import records
import simulators as sim
from scipy.stats import qmc

import stratagp

# Each one's number of inputs, and each level's function and runs, the cheapest first.
PROBLEMS = {
    "Currin": (2, [(sim.cheap_currin, 12), (sim.currin, 5)]),
    "Park": (4, [(sim.cheap_park, 30), (sim.park, 5)]),
    "borehole": (8, [(partial(sim.borehole, factor=5, offset=1.5), 60), (sim.borehole, 5)]),
    "Branin": (2, [(partial(sim.branin, level=level), count) for level, count in enumerate((80, 30, 10))]),
    "Hartmann-3": (3, [(partial(sim.hartmann, level=level), count) for level, count in enumerate((80, 40, 20))]),
}
Levels = list[np.ndarray]
Predict = Callable[[np.ndarray], np.ndarray]


def _numbered(xs: Levels) -> np.ndarray:
    return np.repeat(np.arange(len(xs)), [*map(len, xs)])


def ours(xs: Levels, ys: Levels) -> Predict:
    model = stratagp.DeepGPRegressor(likelihood="noise_free")
    return model.fit(np.vstack(xs), np.hstack(ys), fidelity=_numbered(xs)).predict


def smt(xs: Levels, ys: Levels) -> Predict:
    from smt.applications.mfk import MFK

    model = MFK(theta0=[1.0] * xs[0].shape[1], print_global=False)
    for level, (x, y) in enumerate(zip(xs[:-1], ys, strict=False)):
        model.set_training_values(x, y, name=level)
    model.set_training_values(xs[-1], ys[-1])
    model.train()
    return model.predict_values


def emukit(xs: Levels, ys: Levels, is_linear: bool) -> Predict:
    """As in its notebooks, with the noise fixed at nothing and five restarts."""
    from emukit.model_wrappers import GPyMultiOutputWrapper
    from emukit.multi_fidelity import kernels, models
    from emukit.multi_fidelity.models.non_linear_multi_fidelity_model import make_non_linear_kernels
    from GPy.kern import RBF

    x, y, width = np.c_[np.vstack(xs), _numbered(xs)], np.hstack(ys)[:, None], xs[0].shape[1]
    if is_linear:
        kernel = kernels.LinearMultiFidelityKernel([RBF(width, ARD=True) for _ in xs])
        inner = models.GPyLinearMultiFidelityModel(x, y, kernel, len(xs))
        noises, model = inner.mixed_noise.likelihoods_list, GPyMultiOutputWrapper(inner, len(xs), 5, False)
    else:
        model = models.NonLinearMultiFidelityModel(x, y, len(xs), make_non_linear_kernels(RBF, len(xs), width, True))
        noises = [level.Gaussian_noise for level in model.models]
    for noise in noises:
        noise.variance.fix(1e-8)
    model.optimize()
    return lambda new: model.predict(np.c_[new, np.full(len(new), len(xs) - 1)])[0]


METHODS = {
    "stratagp": ours,
    "smt": smt,
    "emukit linear": partial(emukit, is_linear=True),
    "emukit nonlinear": partial(emukit, is_linear=False),
}


def run(name: str, method: str, seed: int) -> dict[str, float]:
    width, levels = PROBLEMS[name]
    sampler, new = qmc.LatinHypercube(width, rng=seed), np.random.default_rng(0).random((1000, width))
    xs = [sampler.random(count) for _, count in levels]
    ys, truth = [function(x) for (function, _), x in zip(levels, xs, strict=True)], levels[-1][0](new)
    centre, scale = (0, 1) if method == "stratagp" else (np.hstack(ys).mean(), np.hstack(ys).std())
    began = time.process_time()
    predict = METHODS[method](xs, [(y - centre) / scale for y in ys])
    seconds, errors = time.process_time() - began, centre + scale * predict(new).ravel() - truth
    return {"rmse": np.sqrt(np.mean(errors**2)) / truth.std(), "cpu_seconds": seconds}


def table(results: records.Records) -> str:
    columns = dict(zip(METHODS, ["stratagp", "SMT's MFK", "Emukit, linear", "Emukit, nonlinear"], strict=True))
    return records.grid(results, "problem", columns, lambda runs: f"{runs.rmse.mean():.3g}")


def main() -> None:
    arguments = records.comparison_parser(__doc__, PROBLEMS, METHODS).parse_args()
    results = records.start(arguments, "fidelities")
    for key in records.lacking_runs(results, arguments):
        results.add((key["method"].split()[0],), **key, **run(*key.values()))
    print(table(results))


if __name__ == "__main__":
    main()
