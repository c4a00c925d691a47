"""Writes tests/fixtures/release_1/. Run it with the source of the release, commit 1623614, on PYTHONPATH.

The tests take their tables from here, so a change to one means writing the files again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import stratagp
from stratagp import Checkpoint, DeepGPClassifier, DeepGPRegressor, ExactGPRegressor, SparseGPRegressor, kernels
from stratagp.likelihoods import Gaussian
from stratagp.models import Predictor, build_deep_gp
from stratagp.objectives import Batch, ContinuedGP, streaming_bound, summarise
from stratagp.training import fit

FOLDER = Path(__file__).parents[1] / "fixtures" / "release_1"
TINY = {"n_inducing": 4, "max_steps": 40, "memory": 8}
KERNEL = kernels.Matern12() + kernels.Matern32() * kernels.Periodic(period=4.0) + kernels.White(0.01)
# Each file's estimator, and its kind of target.
MODELS = {
    "default_classifier": (DeepGPClassifier(), "classes"),
    "exact": (ExactGPRegressor(kernel=KERNEL, max_steps=40), "pair"),
    "sparse": (SparseGPRegressor(n_inducing=4, max_steps=40), "number"),
    "latent_student_t": (DeepGPRegressor(likelihood="student_t", latent_dim=1, n_layers=1, **TINY), "number"),
    "heteroscedastic": (DeepGPRegressor(likelihood="heteroscedastic", n_layers=1, **TINY), "number"),
    "poisson": (DeepGPRegressor(likelihood="poisson", n_layers=1, **TINY), "count"),
    "negative_binomial": (DeepGPRegressor(likelihood="negative_binomial", n_layers=1, **TINY), "count"),
    "aep_bernoulli": (DeepGPClassifier(likelihood="bernoulli", inference="aep", **TINY), "truth"),
    "robustmax": (DeepGPClassifier(likelihood="robustmax", n_layers=1, **TINY), "classes"),
}
INTERRUPTED = {"regressor": (DeepGPRegressor, "number"), "classifier": (DeepGPClassifier, "classes")}


def table(target, first=0, n_rows=12):
    """Rows from a formula, since a random stream may change. Only 12 inputs differ, which keeps the files small."""
    row = np.arange(first, first + n_rows)
    x = 2 * np.sin(np.outer(row % 12, [1.0, 2.3]) + first)
    y = np.sin(x[:, 0]) + 0.5 * x[:, 1] + 0.1 * np.sin(row**2)
    classes = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
    counts = np.round(3 * np.exp(y))
    return x, {"number": y, "pair": np.c_[y, y * x[:, 0]], "count": counts, "truth": y > 0, "classes": classes}[target]


def sales(first=0, n_rows=47):
    """Text with a skewed target, day-first dates, 21 shops, decimal commas, a unit and its own mark for no value."""
    lines = ["day;shop;area;price"]
    for row in range(first, first + n_rows):
        area = 50 + 30 * np.sin(1.7 * row)
        price = 100 * np.exp(area / 18 + 0.15 * np.sin(row**2))
        area_text = "-999" if row == 5 else f"{area:.1f} kg"
        lines.append(f"{1 + 5 * row % 28:02}/{1 + row % 12:02}/2023;shop {chr(97 + row % 21)};{area_text};{price:.2f}")
    return "\n".join(lines).replace(".", ",") + "\n"


def predictions(model, x):
    if hasattr(model, "classes_"):
        return model.predict_proba(x).tolist()
    predicted = model.predict_distribution(x)
    return np.stack([*predicted.mean_and_std(), *predicted.interval(0.9)]).tolist()


def continued_fit(checkpoint):
    """Only the layer below can put a ContinuedGP in a checkpoint."""
    (x, y), (new_x, new_y) = table("number"), table("number", 12)
    model = build_deep_gp(x, Gaussian(), n_inducing=4)
    start = ContinuedGP.of(model, summarise(model, Batch.of(x, y), x[:4]))
    trained, history = fit(start, Batch.of(new_x, new_y), streaming_bound, max_steps=100, checkpoint=checkpoint)
    return np.stack(Predictor(trained).distribution(table("number", 100, 4)[0]).mean_and_std()).tolist(), history


def default_fit(name, checkpoint):
    kind, target = INTERRUPTED[name]
    model = kind(max_steps=200).fit(*table(target, n_rows=360), checkpoint=checkpoint)
    return predictions(model, table(target)[0]), model.history_


def run(name, checkpoint):
    return continued_fit(checkpoint) if name == "continued" else default_fit(name, checkpoint)


def write_checkpoint(name, folder):
    """Stop in the round after step 60, keep the checkpoint, and return what the release goes on to."""
    from stratagp.training.schedule import Schedule

    after, checkpoint = Schedule.after, Checkpoint(folder / name, resume=True)

    def interrupting(self, objective):
        if len(objective) > 60:
            raise KeyboardInterrupt
        return after(self, objective)

    with patch.object(Schedule, "after", interrupting), suppress(KeyboardInterrupt):
        run(name, checkpoint)
    shutil.copy(checkpoint.path, FOLDER / f"{name}.checkpoint")
    predicted, history = run(name, checkpoint)
    return {"predictions": predicted, "objective": history.objective[:60:10]}


def write_default_regressor(folder):
    (folder / "sales.csv").write_text(sales())
    (folder / "later.csv").write_text(sales(3, 4))
    for command in (
        "fit sales.csv --target price --missing -999 --out m.gp",
        "predict m.gp later.csv --out predicted.parquet",
    ):
        subprocess.run([sys.executable, "-m", "stratagp", *command.split()], cwd=folder, check=True)
    shutil.copy(folder / "m.gp", FOLDER / "default_regressor.gp")
    return pl.read_parquet(folder / "predicted.parquet").select("^price_.*$").to_dict(as_series=False)


def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        expected = {"default_regressor": write_default_regressor(Path(folder))}
        expected |= {name: write_checkpoint(name, Path(folder)) for name in (*INTERRUPTED, "continued")}
    for name, (model, target) in MODELS.items():
        model.fit(*table(target)).save(FOLDER / f"{name}.gp")
        expected[name] = predictions(stratagp.load(FOLDER / f"{name}.gp"), table(target, 100, 4)[0])
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
