"""A program that uses the names, arguments, flags and output columns that the second release's manual adds.

Like the first, it must pass unchanged on every later version.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from scipy import stats
from test_documented_names import FRAME, LABELS, TINY, Y, added_columns, command, finite, folder  # noqa: F401

import stratagp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::stratagp.FitWarning", "ignore::stratagp.DataWarning"),
]

BATCH, DAY = np.arange(30) % 6, np.arange(30)
FIT = "--layers 1 --inducing 4 --max-steps 20"


def test_a_regressor():
    model = stratagp.DeepGPRegressor(**TINY, bounds=(-5, 5), max_seconds=100).fit(FRAME, Y, groups=BATCH)
    mean, covariance = model.partial_fit(FRAME, Y, groups=BATCH).predict(FRAME, return_cov=True)
    assert (covariance.shape, model.explain(X=FRAME).shape, model.novelty(X=FRAME).shape) == ((30, 30), (30, 2), (30,))
    np.testing.assert_allclose(model.predict(FRAME.row(0, named=True)), mean[0])
    predicted = model.predict_distribution(FRAME)
    np.testing.assert_allclose(predicted.chance_between(low=[-np.inf], high=[0]), predicted.cdf(0), atol=1e-6)
    model.export(path="m.onnx", level=0.9)
    session = onnxruntime.InferenceSession("m.onnx")
    served = session.run(["mean", "std", "lower", "upper"], {name: FRAME[name].to_numpy() for name in "ab"})
    np.testing.assert_allclose(served, [mean, predicted.std, *predicted.interval(0.9)], atol=0.02)
    assert {"targets", "level"} <= set(session.get_modelmeta().custom_metadata_map)


def test_a_classifier():
    model = stratagp.DeepGPClassifier(**TINY, max_seconds=100).fit(FRAME, LABELS, time=DAY)
    assert model.explain(FRAME).shape == (30, 2, 2)
    model.export("m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    labels, chances = session.run(["label", "probabilities"], {name: FRAME[name].to_numpy() for name in "ab"})
    assert (list(labels), chances.shape) == (list(model.predict(FRAME)), (30, 2))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["down", "up"]


def test_an_emulator_and_its_sensitivity():
    model = stratagp.DeepGPRegressor(likelihood="noise_free")
    model.fit(pl.concat([FRAME, FRAME[:9]]), np.r_[0.9 * Y, Y[:9]], fidelity=["low"] * 30 + ["high"] * 9)
    inputs = {"a": (-1, 1), "b": stats.norm(0, 0.3)}
    found = stratagp.sensitivity(model, inputs, target=None, level=0.9, random_state=0)
    results = [found.first["a"], found.total["b"], found.mean, found.std, found.quantile(0.9)]
    results += [found.chance_above(0), found.chance_below(0)]
    assert finite(found.samples, [(float(each), each.lower, each.upper) for each in results])


def test_the_optimizer():
    space = {"p": (0, 1), "q": (0, 1), "salt": {"NaCl": [1.0], "KCl": [2.0]}}
    rules = {"limits": {"heat": (None, 5)}, "constraints": ["p + q <= 1"], "steps": {"p": 0.1}}
    optimizer = stratagp.Optimizer(space, {"gain": "maximize", "cost": 0.2}, model="exact", **rules)
    points = optimizer.ask(5)
    optimizer.tell(points, [{"gain": own["p"], "cost": own["q"], "heat": own["p"] + own["q"]} for own in points])
    assert all(point in points for point, _ in [*optimizer.pareto, optimizer.recommend()])
    assert finite(optimizer.predict_distribution(points, outcome="gain").mean, optimizer.chance_of_limits(points))
    stratagp.reports.write_study(optimizer, "study.html")
    assert "<html" in Path("study.html").read_text()


def test_the_commands_on_a_model():
    FRAME.with_columns(y=Y, batch=BATCH, day=DAY, level=DAY % 2).write_csv("t.csv")
    fit = "fit t.csv --target y --out m.gp"
    command(f"{fit} --drop day --drop batch --fidelity level --likelihood noise_free")
    command(f"{fit} --drop level --drop batch --time day {FIT}")
    command(f"{fit} --drop level --drop day --group batch --bounds -5:5 --max-seconds 100 {FIT}")
    command("predict m.gp t.csv --spec y=0: --novelty --explain --out p.csv")
    assert added_columns("p.csv") >= {"spec_probability", "novelty", "y_average", "y_from_a", "y_from_b"}
    command("export m.gp --out m.onnx --level 0.9")
    assert [each.name for each in onnxruntime.InferenceSession("m.onnx").get_inputs()] == ["a", "b"]
    line = "sensitivity m.gp --bound a=-1:1 --normal b=0:0.3 --threshold 0 --target y --level 0.9 --seed 1 --json"
    found = json.loads(command(line))
    assert set(found["first"]["a"]) == set(found["output"]["chance_above"]) == {"value", "lower", "upper"}


def test_suggest():
    FRAME.with_columns(salt=np.where(DAY % 2, "KCl", "NaCl"), y=Y, z=Y**2, heat=DAY).write_csv("t.csv")
    Path("salts.csv").write_text("salt,mass\nNaCl,58\nKCl,75\n")
    goals = "--target y --goal maximize --target z --goal 0.5 --limit heat=:20"
    space = "--bound a=-2:2 --bound b=-2:2 --bound salt=NaCl,KCl --levels salts.csv --constraint a+b<=1 --step a=0.5"
    command(f"suggest t.csv {goals} {space} -n 1 --out next.csv --report study.html")
    assert added_columns("next.csv") >= {"y_mean", "z_std", "heat_lower", "heat_upper", "limits_probability"}
    assert "<html" in Path("study.html").read_text()
