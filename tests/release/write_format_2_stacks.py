"""Adds the stacks to tests/fixtures/format_2/. Run it with the source of commit 51ec778 on PYTHONPATH."""

import json
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import write_fixtures
from write_fixtures import predictions
from write_format_2 import FOLDER

import stratagp
from stratagp import DeepGPClassifier, DeepGPRegressor

NAMES = ("experts", "repeated_labels", "fidelities", "groups", "bounds", "summarised")
# So that a small file has what only a large table would get.
AS_IF_LARGE = {
    "members.experts._MOST_EXACT_ROWS": 40,
    "members.experts._EXPERT_ROWS": 40,
    "members.fitting.SMALL_TABLE_ROWS": 40,
    "pipeline.SMALL_TABLE_ROWS": 40,
}


def table(name, first=0, n_rows=60):
    """The inputs, the targets and the further arguments of `fit`, from a formula."""
    row = np.arange(first, first + n_rows)
    place = row % 44 + first if name == "repeated_labels" else row
    a, b, noise = (place * 0.6180339887) % 1, (place * 0.4142135624) % 1, 0.1 * np.sin(place**2)
    X, y = pl.DataFrame({"a": a, "b": b}), np.abs(3 * a - 1) + (b > 0.5) * b + noise
    if name == "repeated_labels":
        return X, np.digitize(y + 6 * noise, [0.8, 1.6]), {}
    if name == "fidelities":
        levels = row % 4 == 0
        return X, np.sin(4 * a) * (1 + levels) + b * levels, {"fidelity": 1 * levels}
    if name == "groups":
        return X, y + np.sin(row % 10), {"groups": row % 10}
    return X, {"bounds": np.clip(y, 0.5, 2), "experts": np.c_[y, y * a]}.get(name, y), {}


def fitted(name):
    X, y, extras = table(name, n_rows={"repeated_labels": 88, "fidelities": 28}.get(name, 60))
    arguments = {"bounds": {"bounds": (0.5, 2)}, "summarised": {"memory": 44}}.get(name, {})
    model = (DeepGPClassifier if name == "repeated_labels" else DeepGPRegressor)(max_steps=200, **arguments)
    with ExitStack() as patches:
        for constant, value in AS_IF_LARGE.items() if name == "experts" else ():
            patches.enter_context(patch(f"stratagp.fitting.{constant}", value))
        return model.fit(X, y, **extras)


def new_rows(name):
    """Some lie among the training rows, one is a training row, and two lie beyond them."""
    return pl.concat([table(name, 3000, 3)[0], table(name, 0, 1)[0], pl.DataFrame({"a": [1.05, 1.4], "b": [0.5, 0.2]})])


def main():
    warnings.simplefilter("ignore")
    expected = {}
    for name in NAMES:
        fitted(name).save(FOLDER / f"{name}.gp")
        expected[name] = predictions(stratagp.load(FOLDER / f"{name}.gp"), new_rows(name))
    with tempfile.TemporaryDirectory() as folder:
        write_fixtures.FOLDER = FOLDER
        expected["regressor"] = write_fixtures.write_checkpoint("regressor", Path(folder))
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (FOLDER / "expected_stacks.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
