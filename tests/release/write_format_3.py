"""Writes tests/fixtures/format_3/. Once that format is released, the files must stay as they are."""

import json
import warnings
from pathlib import Path

import numpy as np
import write_format_2
from write_fixtures import predictions

import stratagp
from stratagp import DeepGPClassifier, DeepGPRegressor

FOLDER = Path(__file__).parents[1] / "fixtures" / "format_3"
# Each file's estimator, and its number of rows.
NAMES = {
    "cycle": (DeepGPRegressor(), 48),
    "cliff": (DeepGPRegressor(n_inducing=8, max_steps=200), 48),
    "codes": (DeepGPRegressor(), 80),
    "maps": (DeepGPClassifier(), 20),
    "emulator": (DeepGPRegressor(likelihood="noise_free"), 24),
    "curves": (DeepGPRegressor(), 12),
    "claims": (DeepGPRegressor(exposure="n", monotonic_cst={"a": 1}, n_layers=1), 24),
    "successes": (DeepGPRegressor(trials="n", n_layers=1), 24),
    "lifetimes": (DeepGPRegressor(n_layers=1), 24),
    "angles": (DeepGPRegressor(circular={"a": 1, "y": 6}, n_layers=1), 24),
    "chances": (DeepGPClassifier(monotonic_cst={"a": 1}, n_layers=1), 24),
    "forecast": (DeepGPRegressor(n_layers=1), 48),
}
EXTRAS = {"lifetimes": {"event": np.arange(24) % 4 > 0}, "forecast": {"time": "n"}}


def table(name, first=0, n_rows=48):
    if name in list(NAMES)[6:]:
        X, n = write_format_2.table("cliff", first, n_rows)[0].drop("b"), 6 + np.arange(n_rows)
        y = np.floor(1 + 4 * X["a"].to_numpy() + np.sin(n**2))
        special = {"chances": y > 2, "lifetimes": y + 1, "forecast": n / 9 + np.sin(n * np.pi / 3) + np.sin(n**2) / 9}
        return X.with_columns(n=n), special.get(name, y)
    if name == "emulator":
        X, y = write_format_2.table(name, first, n_rows)
        return X, np.where(X["b"] > 0.85, "failed", y.astype(str))
    if name != "codes":
        return write_format_2.table(name, first, n_rows)
    X, code = write_format_2.table("cliff", first, n_rows)[0].drop("a"), np.arange(first, first + n_rows) % 20
    return X.with_columns(code=code), np.exp(
        np.sin(6 * X["b"].to_numpy()) + np.sin(code**3) + 0.1 * np.sin(np.arange(n_rows) ** 2)
    )


def main():
    FOLDER.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    lines = []
    for name, (model, n_rows) in NAMES.items():
        model.fit(*table(name, n_rows=n_rows), **EXTRAS.get(name, {})).save(FOLDER / f"{name}.gp")
        expected = predictions(stratagp.load(FOLDER / f"{name}.gp"), table(name, 3000, 3)[0])
        lines.append(f"{json.dumps(name)}: {json.dumps(expected)}")
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
