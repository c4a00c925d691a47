"""Writes the default models and the checkpoint in tests/fixtures/format_4/.

Once that format is released, the files must stay as they are.
"""

import json
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import write_format_2
import write_format_3
from write_fixtures import predictions

import stratagp
from stratagp import Checkpoint, DeepGPClassifier, DeepGPRegressor

FOLDER = Path(__file__).parents[1] / "fixtures" / "format_4"
# Few members, and mostly no hidden layer, keep the files small.
SMALL = {"effort": "quick", "n_layers": 1}
# Each file's estimator, and its number of rows. Most tables are those of format 3.
NAMES = {
    "cycle": (DeepGPRegressor(effort="quick", hidden_width=1), 48),
    "cliff": (DeepGPRegressor(**SMALL), 48),
    "codes": (DeepGPRegressor(**SMALL), 80),
    "maps": (DeepGPClassifier(**SMALL), 20),
    "claims": (DeepGPRegressor(exposure="n", monotonic_cst={"a": 1}, **SMALL), 24),
    "forecast": (DeepGPRegressor(**SMALL), 48),
    "groups": (DeepGPRegressor(likelihood="gaussian", **SMALL), 20),
    "experts": (DeepGPRegressor(**SMALL), 30),
    "zeros": (DeepGPRegressor(**SMALL), 48),
    "pair": (DeepGPRegressor(**SMALL), 20),
    "words": (DeepGPRegressor(text="note", **SMALL), 48),
    "cure": (DeepGPRegressor(**SMALL), 48),
    "sparse": (DeepGPRegressor(n_inducing=4, n_layers=1, max_steps=40), 20),
}
EXTRAS = {"forecast": {"time": "n"}, "groups": {"groups": np.arange(20) % 5}, "cure": {"event": np.arange(48) % 2}}
# These were written by the last release, and are saved again, so that their classes get today's names.
SAVED_AGAIN = ["lifetimes"]


def table(name, first=0, n_rows=48):
    if name in write_format_3.NAMES:
        return write_format_3.table(name, first, n_rows)
    X, y = write_format_2.table("cliff", first, n_rows)
    if name == "words":
        rows = first + np.arange(n_rows)
        X = X.with_columns(
            note=np.array([f"n{row % 3} m{row % 5}" for row in rows]), shop=np.char.mod("s%d", rows % 22)
        )
        return X, y + rows % 3 + rows % 22 / 5
    if name == "cure":
        day = np.datetime64("2024-01-01") + first + np.arange(n_rows)
        return X.with_columns(day=day), np.where(np.arange(n_rows) % 2, 3 + X["a"].to_numpy(), 90)
    y = y - 3 * ((a := X["a"].to_numpy()) > 0.6)
    return X, {"zeros": (9 + a) * (a > np.median(a)), "pair": np.c_[y, y + np.arange(n_rows) % 2 / 9]}.get(name, y)


def new_rows(name):
    return table(name, 3000, 3)[0]


def fitted(name):
    model, n_rows = NAMES[name]
    if name != "experts":
        return model.fit(*table(name, n_rows=n_rows), **EXTRAS.get(name, {}))
    with patch("stratagp.fitting.default.plan.Plan.n_experts", return_value=5):
        return model.fit(*table(name, n_rows=n_rows))


def run(checkpoint):
    return DeepGPRegressor(max_steps=100, **SMALL).fit(*table("groups", n_rows=20), checkpoint=checkpoint)


def write_checkpoint(folder):
    """Stop after step 50, keep the checkpoint, and return what the run goes on to."""
    from stratagp.fitting.default import training

    after_a_round, checkpoint = training._after_a_round, Checkpoint(folder, resume=True)

    def interrupting(runs, so_far, *arguments):
        if len(so_far.objective) >= 50:
            raise KeyboardInterrupt
        return after_a_round(runs, so_far, *arguments)

    with patch.object(training, "_after_a_round", interrupting), suppress(KeyboardInterrupt):
        run(checkpoint)
    shutil.copy(checkpoint.path, FOLDER / "default.checkpoint")
    model = run(checkpoint)
    return {"predictions": predictions(model, new_rows("groups")), "objective": model.history_.objective[:50:10]}


def main():
    FOLDER.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        expected = {"default.checkpoint": write_checkpoint(folder)}
    for name in (*NAMES, *SAVED_AGAIN):
        for path in FOLDER.glob(f"{name}.gp*"):
            path.unlink()
        model = fitted(name) if name in NAMES else stratagp.load(write_format_3.FOLDER / f"{name}.gp")
        model.save(FOLDER / f"{name}.gp")
        expected[name] = predictions(stratagp.load(FOLDER / f"{name}.gp"), new_rows(name))
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
