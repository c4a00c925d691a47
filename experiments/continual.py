"""Learning from a stream with `partial_fit`, beside a batch fit, plain fine-tuning and plain replay.

    python experiments/continual.py [--data FOLDER] [--sets kin8nm "kin8nm, 1%" ...]

The UCI sets' split 0 arrives in 10 chunks, sorted by the first input. MNIST arrives as the digits 0 and 1, then 2
and 3, and so on, and is judged on all ten with one head. Each update starts from a saved file. The memory is 2,000
rows, or 1% of the table.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from records import Records, grid, parser_for, start

import stratagp
from stratagp import datasets
from stratagp.kernels import RBF, Matern52
from stratagp.likelihoods import Gaussian
from stratagp.models import Predictor, build_deep_gp
from stratagp.objectives import Batch
from stratagp.training import fit

Chunks = list[tuple[np.ndarray, np.ndarray]]
METHODS = ("partial_fit", "no rows", "replay", "fine-tuning", "batch")
CASES = {
    "kin8nm": ("partial_fit", "replay", "fine-tuning", "batch"),
    "kin8nm, 1%": ("partial_fit", "no rows", "replay"),
    "power": ("partial_fit", "replay", "fine-tuning", "batch"),
    "power, 1%": ("partial_fit", "no rows", "replay"),
    "mnist": ("partial_fit", "replay"),
}
# With 64 + 128 + 128 inducing patches, that is 1,000 points in all.
IMAGES = {"image_shape": (28, 28), "memory": 680, "max_steps": 300}


def streamed(model: Any, chunks: Chunks) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        for X, y in chunks:
            model.partial_fit(X, y).save(Path(folder, "model.gp"))
            yield (model := stratagp.load(Path(folder, "model.gp")))


def replayed(model: Any, chunks: Chunks) -> Iterator[Any]:
    """A fit to the chunk and to a random sample of the earlier rows. For classes, the sample stands for them all."""
    size, generator = model.memory, np.random.default_rng(0)
    model.set_params(memory=0, max_steps=model.max_steps and model.max_steps * len(chunks))
    for index, (X, y) in enumerate(chunks):
        old_X, old_y = (
            np.concatenate([part[:0], *(chunk[place] for chunk in chunks[:index])]) for place, part in enumerate((X, y))
        )
        kept = generator.permutation(len(old_y))[:size]
        weight = np.r_[np.ones(len(y)), np.full(len(kept), len(old_y) / size if model.image_shape else 1)]
        # Nothing is carried over, so only the last fit is made.
        is_shown = index == len(chunks) - 1
        yield model.fit(np.vstack([X, old_X[kept]]), np.r_[y, old_y[kept]], weight) if is_shown else None


class FineTuned:
    """A 3-layer deep GP that simply goes on training on each chunk. It is given the whole table's scaling."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self.x_centre, self.x_scale, self.centre, self.scale = X.mean(axis=0), X.std(axis=0), y.mean(), y.std()
        x, width = (X - self.x_centre) / self.x_scale, X.shape[1]
        kernels = [RBF(width**0.5, 0.05)] * 2 + [Matern52(width**0.5)]
        self.model = build_deep_gp(
            x, Gaussian(), hidden_widths=[width] * 2, kernel=kernels, n_inducing=128, covariance="shared"
        )

    def through(self, chunks: Chunks, max_steps: int) -> Iterator["FineTuned"]:
        for X, y in chunks:
            data = Batch.of((X - self.x_centre) / self.x_scale, (y - self.centre) / self.scale)
            self.model = fit(self.model, data, learning_rate=0.01, natural_step=0.1, max_steps=max_steps)[0]
            yield self

    def predict_distribution(self, X: np.ndarray) -> Any:
        x = (X - self.x_centre) / self.x_scale
        return Predictor(self.model).distribution(x, centre=self.centre, scale=self.scale)


def run(name: str, method: str, folder: Path | None, quick: bool) -> dict:
    small = {"n_inducing": 4, "hidden_width": 2, "max_steps": 20, "memory": 20} if quick else {}
    if name == "mnist":
        X, y, X_test, y_test = datasets.mnist(folder=folder and folder / "mnist")
        chunks = [(X[y // 2 == pair], y[y // 2 == pair]) for pair in range(5)]
        model = stratagp.DeepGPClassifier(**IMAGES | small)
    else:
        X, y, X_test, y_test = datasets.uci(name.removesuffix(", 1%"), folder=folder and folder / "uci")
        chunks = [(X[rows], y[rows]) for rows in np.array_split(np.argsort(X[:, 0], kind="stable"), 2 if quick else 10)]
        model = stratagp.DeepGPRegressor(**{"memory": len(y) // 100 if name.endswith("1%") else 2000} | small)
    stages = {
        "partial_fit": lambda: streamed(model, chunks),
        "no rows": lambda: streamed(model.set_params(memory=0), chunks),
        "replay": lambda: replayed(model, chunks),
        "fine-tuning": lambda: FineTuned(X, y).through(chunks, 20 if quick else 400),
        "batch": lambda: (model.fit(X, y) if own is chunks[-1] else None for own in chunks),
    }[method]()
    scores, seconds, began = {}, [], time.process_time()
    for count, fitted in enumerate(stages, 1):
        seconds.append(round(time.process_time() - began, 1))
        if fitted is not None and name == "mnist":
            seen = y_test < 2 * count
            scores[count] = round(np.mean(fitted.predict(X_test[seen]) == y_test[seen]), 4)
        elif fitted is not None:
            scores[count] = round(fitted.predict_distribution(X_test).log_prob(y_test).mean(), 4)
        print(name, method, count, scores.get(count), seconds[-1], flush=True)
        began = time.process_time()
    return {"chunks": [*scores], "scores": [*scores.values()], "cpu_seconds": seconds}


def draw(records: Records, names: list[str], path: Path) -> None:
    figure = Figure(figsize=(3.2 * len(names), 5.5), layout="constrained")
    for (top, bottom), name in zip(figure.subplots(2, len(names), squeeze=False).T, names, strict=True):
        for own in records.where(data=name):
            top.plot(own["chunks"], own["scores"], ".-" if len(own["chunks"]) > 1 else "*", label=own["method"])
        for own in records.where(data=name, method="partial_fit"):
            bottom.bar(own["chunks"], own["cpu_seconds"])
        top.set(title=name, ylabel="accuracy on the digits so far" if name == "mnist" else "test LL")
        if name != "mnist":
            best = max(own["scores"][-1] for own in records.where(data=name))
            top.set_ylim(best - 2, best + 0.1)
        top.legend(frameon=False)
        bottom.set(xlabel="chunk", ylabel="CPU s of partial_fit")
    figure.savefig(path, dpi=90)


def table(records: Records) -> str:
    columns = {name: name for name in METHODS}
    return grid(records, "data", columns, lambda runs: f"{runs.scores.iloc[0][-1]:.3f}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds uci/ and mnist/; default: download them")
    parser.add_argument("--sets", nargs="+", default=[*CASES], choices=CASES)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    arguments = parser.parse_args()
    records = start(arguments, "continual")
    stratagp.use_cache()
    for name in arguments.sets:
        for method in CASES[name]:
            if method in arguments.methods and records.lacks(data=name, method=method):
                records.add(data=name, method=method, **run(name, method, arguments.data, arguments.quick))
    draw(records, [name for name in CASES if records.where(data=name)], records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
