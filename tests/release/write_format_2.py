"""Writes tests/fixtures/format_2/. Once that format is released, the files must stay as they are."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import write_fixtures
from write_fixtures import predictions

import stratagp
from stratagp import DeepGPClassifier, DeepGPRegressor

FOLDER = Path(__file__).parents[1] / "fixtures" / "format_2"


def table(name, first=0, n_rows=48):
    """Rows from a formula, since a random stream may change."""
    row = np.arange(first, first + n_rows)
    a, b, noise = (row * 0.6180339887) % 1, (row * 0.4142135624) % 1, 0.05 * np.sin(row**2)
    if name == "cycle":
        return pl.DataFrame({"a": a, "shop": [f"s{n % 9}" for n in row]}), np.sin(50 * a) + row % 9 / 9 + noise
    targets = {
        "cliff": b + 3 * (a > 0.6) + noise,
        "emulator": np.sin(3 * b) + 3 * (a > 0.6),
        "curves": np.sin(np.outer(1 + a, np.linspace(0, 2, 20))),
        "maps": a + b > 1,
    }
    return pl.DataFrame({"a": a, "b": b}), targets[name]


def fitted(name):
    if name == "maps":
        return DeepGPClassifier(n_inducing=4, max_steps=40, memory=8).fit(*table(name, n_rows=2100))
    if name == "emulator":
        return DeepGPRegressor(likelihood="noise_free").fit(*table(name, n_rows=24))
    arguments = {"cliff": {"n_inducing": 8, "max_steps": 200}, "cycle": {"max_steps": 200}}.get(name, {})
    return DeepGPRegressor(**arguments).fit(*table(name, n_rows=12 if name == "curves" else 48))


def main():
    FOLDER.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    expected = {}
    for name in ("cycle", "cliff", "maps", "emulator", "curves"):
        fitted(name).save(FOLDER / f"{name}.gp")
        expected[name] = predictions(stratagp.load(FOLDER / f"{name}.gp"), table(name, 3000, 3)[0])
    with tempfile.TemporaryDirectory() as folder:
        write_fixtures.FOLDER = FOLDER
        expected["continued"] = write_fixtures.write_checkpoint("continued", Path(folder))
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
