"""One measurement of one library, in that library's own environment. `measure` starts it as a new process."""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import peers

PEERS = [("gpflux", "graph"), ("gpflux", "xla"), ("gpytorch", "eager")]
OURS = [("stratagp", "shared"), ("stratagp", "full")]
_REPEATS = 3


def peer_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--gpflux", help="the Python of an environment with GPflux")
    parser.add_argument("--gpytorch", help="the Python of an environment with GPyTorch")
    parser.set_defaults(stratagp=sys.executable)
    return parser


def measure(arguments: argparse.Namespace, task: str, library: str, *values: Any) -> dict:
    command = [getattr(arguments, library), __file__, json.dumps([task, time.time(), library, *values])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def least_seconds(work: Callable[[], object], repeats: int = _REPEATS) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def table(rows: int, width: int, n_classes: int = 0) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, width))
    if n_classes:
        return x, x[:, :n_classes].argmax(axis=1)
    return x, np.sin(x[:, 0] + x[:, 1]) + 0.3 * generator.normal(size=rows)


def estimator(n_classes: int = 0, **arguments: Any) -> Any:
    import stratagp

    stratagp.use_cpus()
    warnings.simplefilter("ignore", stratagp.FitWarning)
    return (stratagp.DeepGPClassifier if n_classes else stratagp.DeepGPRegressor)(**arguments)


def like_the_peers(covariance: str, layers: int, n_inducing: int, rows: int, n_classes: int = 0) -> Any:
    fixed = {"kernel": "rbf", "likelihood": "softmax" if n_classes else "gaussian", "early_stopping": False}
    sizes = {"n_layers": layers, "n_inducing": n_inducing, "batch_size": rows}
    return estimator(n_classes, covariance=covariance, dtype="float32", **fixed, **sizes)


def peer(library: str, *arguments: Any) -> Any:
    return {"gpflux": peers.GPflux, "gpytorch": peers.GPyTorch}[library](*arguments)


def step(_: float, library: str, variant: str, layers: int, width: int, rows: int, m: int, n_classes: int) -> dict:
    x, y = table(rows, width, n_classes)
    if library == "stratagp":
        # A fit also encodes, runs k-means and checks its result, so two lengths of fit are subtracted.
        model = like_the_peers(variant, layers, m, rows, n_classes)
        steps = 20 * -(-(2 * 10**9) // (rows * m * m * width))
        model.set_params(max_steps=2).fit(x, y)
        is_on_gpu = sys.modules["jax"].default_backend() != "cpu"
        steps = max(steps, 600 if is_on_gpu or width > 100 else 60)  # Enough to outweigh the noise of the rest.
        short, long = (least_seconds(lambda n=n: model.set_params(max_steps=n).fit(x, y)) for n in (2, 2 + steps))
        return {"ms": 1000 * (long - short) / steps, "precision": "float32"}
    model = peer(library, variant, layers, x[:m], rows, n_classes)
    steps = max(2, int(0.7 / least_seconds(lambda: model.step(x, y))))
    seconds = least_seconds(lambda: [model.step(x, y) for _ in range(steps)])
    return {"ms": 1000 * seconds / steps, "precision": model.precision}


def predict(_: float, library: str, variant: str, layers: int, width: int, rows: int) -> dict:
    x, y = table(rows, width)
    if library == "stratagp":
        model = like_the_peers(variant, layers, 100, rows).set_params(max_steps=2).fit(x, y)
        return {"ms": 1000 * least_seconds(lambda: model.predict(x, return_std=True), 4), "precision": "float64"}
    model = peer(library, variant, layers, x[:100], rows, 0)

    def mean_and_std(size: int) -> list[tuple[np.ndarray, np.ndarray]]:
        blocks = (model.draws(x[start : start + size]) for start in range(0, rows, size))
        return [(mean.mean(axis=0), np.sqrt(mean.var(axis=0) + variance.mean(axis=0))) for mean, variance in blocks]

    # A peer gets whichever size of block suits it best.
    seconds = min(least_seconds(lambda size=size: mean_and_std(size), 2) for size in (32, 128, 512))
    return {"ms": 1000 * seconds, "precision": model.precision}


def converge(started: float, library: str, path: str, max_steps: int | None = None) -> dict:
    """Test log-likelihoods, each with the seconds of start-up and training that it took."""
    with np.load(path) as data:
        x, y, x_test, y_test, inducing = data.values()
    if library == "stratagp":
        model = estimator(max_steps=max_steps).fit(x, y)
        return {"path": [[time.time() - started, model.predict_distribution(x_test).log_prob(y_test).mean()]]}
    model, generator, path_so_far = peer(library, "graph", 2, inducing, len(x), 0), np.random.default_rng(0), []
    rate, best = 0.02, np.inf
    # The rate falls whenever 250 steps gain less than 0.003 a row, and the third fall is the end.
    while rate > 0.001:
        model.set_rate(rate)
        loss = np.mean([model.step(x[rows], y[rows]) for rows in generator.integers(len(x), size=(250, 512))])
        rate, best = rate if loss < best - 0.003 else rate / 3, min(loss, best)
        seconds = time.time() - started
        mean, variance = model.draws(x_test)
        density = np.exp(-0.5 * (y_test - mean) ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        path_so_far.append([seconds, np.log(density.mean(axis=0)).mean()])
        started = time.time() - seconds
    return {"path": path_so_far}


if __name__ == "__main__":
    task, *values = json.loads(sys.argv[1])
    print(json.dumps(globals()[task](*values)))
