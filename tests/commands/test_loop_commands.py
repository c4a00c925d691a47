"""update, suggest, and filling in targets."""

import io
import shutil

import numpy as np
import polars as pl
import pytest
from commanding import MODELS, run
from release import write_fixtures
from samples import base, blobs

import stratagp

BOUNDS = ("--bound", "heat=20:90", "--bound", "rate=0.001:1:log")
GOAL = ("--target", "yield", "--goal", "maximize")


def table(result):
    return pl.read_csv(io.StringIO(result.stdout))


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heat, rate = np.random.default_rng(0).uniform([20, -3], [90, 0], (14, 2)).T
    results = [f"{value:.3f}".replace(".", ",") for value in 90 - (heat - 60) ** 2 / 50 - 5 * (rate + 2) ** 2]
    frame = pl.DataFrame({"heat": heat, "rate": 10**rate, "yield": [*results[:-2], None, "Failed"]})
    frame.write_csv("runs.csv", separator=";", decimal_comma=True)
    return frame


def test_suggestions_lie_near_the_peak_with_their_predictions(runs):
    result = run("suggest", "runs.csv", *GOAL, *BOUNDS, "-n", 2)
    assert "12 results, 1 pending and 1 failed" in result.stderr
    first, second = table(result).rows(named=True)
    assert list(first) == ["heat", "rate", "yield_mean", "yield_std", "yield_lower", "yield_upper"]
    assert abs(first["heat"] - 60) < 8
    assert first["yield_lower"] < first["yield_mean"] < first["yield_upper"]
    assert first["yield_mean"] == pytest.approx(90, abs=4)
    assert first != second


def test_candidates_come_back_as_written_and_tried_ones_do_not(runs):
    lines = ["name,heat,rate", "cold,21,0.90", "good,60.0,0.010", "tried,{},{}".format(*runs.row(0))]
    with open("pool.csv", "w") as file:  # noqa: PTH123
        file.write("\n".join(lines))
    printed = run("suggest", "runs.csv", *GOAL, "--candidates", "pool.csv", "-n", 2).stdout.splitlines()
    assert {line.rsplit(",", 4)[0] for line in printed[1:]} == {"good,60.0,0.010", "cold,21,0.90"}
    assert "only 2" in run("suggest", "runs.csv", *GOAL, "--candidates", "pool.csv", "-n", 3, code=2).stderr


def test_suggestions_start_from_nothing():
    got = table(run("suggest", *GOAL, "--bound", "n=1:3:int", "--bound", "salt=a,b", "-n", 6))
    assert sorted(got["n", "salt"].rows()) == [(n, salt) for n in (1, 2, 3) for salt in "ab"]
    assert got["yield_mean"].null_count() == 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "either a --bound"),
        (BOUNDS[:2], "no --bound for 'rate'"),
        ((*BOUNDS, "--bound", "time=0:1"), "--bound for 'time'"),
        (("--bound", "heat=20-90"), "NAME=LOW:HIGH"),
        (("--bound", "heat=90:20", *BOUNDS[2:]), "low < high"),
        (("--bound", "heat=a,b", *BOUNDS[2:]), "one of"),
    ],
)
def test_bad_bounds_are_named(runs, flags, message):
    assert message in run("suggest", "runs.csv", *GOAL, *flags, code=2).stderr


def test_an_update_adds_a_class_from_a_streamed_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, (x, y) = shutil.copy(MODELS / "default_classifier.gp", "old.gp"), write_fixtures.table("classes")
    far = pl.DataFrame(6 + 0.3 * np.random.default_rng(0).normal(size=(30, 2)), ["x0", "x1"])
    (tmp_path / "new").mkdir()
    far.with_columns(y=pl.lit("far")).write_csv("new/part.csv")
    assert "overwrite an input" in run("update", old, "new", "--out", old, code=2).stderr
    assert "New classes: 'far'" in run("update", old, "new", "--out", "new.gp").stderr
    assert stratagp.load("new.gp").score(np.vstack([x, far]), [*y, *["far"] * 30]) > 0.98


@pytest.mark.slow
def test_predict_fills_the_empty_cells_of_chained_targets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = base(60, noise=1.0)
    frame = pl.DataFrame({"x": x[:, 0], "a": y, "b": 2 * y + 0.01 * x[:, 1]})
    frame.with_columns(pl.when(pl.int_range(60) >= 5).then("b")).write_csv("t.csv", float_precision=4)
    flags = ("--target", "b", "--target", "a", "--model", "autoregressive", "--inducing", 16, "--max-steps", 20)
    run("fit", "t.csv", *flags, "--out", "m.gp")
    got = table(run("predict", "m.gp", "t.csv"))
    np.testing.assert_allclose(got["b"], frame["b"], atol=0.1)
    assert (got["b_lower"][:5] < got["b_upper"][:5] - 0.01).all()
    assert got["b_std"][5:].max() < 1e-9
    assert "rmse of b" in run("evaluate", "m.gp", "t.csv").stdout
    assert "Only a deep GP" in run("update", "m.gp", "t.csv", "--out", "n.gp", code=2).stderr


@pytest.mark.slow
def test_labels_are_suggested_and_pixels_are_fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, codes = blobs()
    pl.DataFrame({"a": x[:30, 0], "b": x[:30, 1], "kind": np.array(["p", "q", "r"])[codes[:30]]}).write_csv("t.csv")
    pl.DataFrame({"a": [0, 4, 2, 0], "b": [0, 0, 0, 4]}).write_csv("pool.csv")
    got = table(run("suggest", "t.csv", "--target", "kind", "--goal", "learn", "--candidates", "pool.csv"))
    assert got["a", "b"].rows() == [(2, 0)]
    assert got["kind_prob_p"][0] > 0.1

    run("fit", "t.csv", "--target", "kind", "--image-shape", "1x2", "--inducing", 4, "--max-steps", 20, "--out", "m.gp")
    assert stratagp.load("m.gp").image_shape == (1, 2)
    assert "Layer 1" in (run("report", "m.gp", "t.csv") and (tmp_path / "report.html").read_text())
    assert "like 28x28" in run("fit", "t.csv", "--target", "kind", "--image-shape", "2", "--out", "n.gp", code=2).stderr
