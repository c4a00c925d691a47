"""A program that uses the names, arguments, flags and output columns that the manual of 0.3.0 adds.

It must pass unchanged on every later version.
"""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats
from test_documented_names import FRAME, Y, added_columns, command, finite, folder  # noqa: F401

import stratagp
from stratagp import DeepGPClassifier, DeepGPRegressor, reports

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::stratagp.FitWarning", "ignore::stratagp.DataWarning"),
]

QUICK, FIT = {"n_layers": 1, "max_steps": 10}, "--layers 1 --max-steps 10"
DAY = np.arange(30)
TABLE, COUNTS, FAILED = FRAME.with_columns(n=DAY + 9), np.round(Y - Y.min() + 1), DAY % 3 > 0


def test_what_the_user_knows():
    for known in (
        {"exposure": "n", "monotonic_cst": {"a": 1}},
        {"trials": 2, "circular": {"b": 4}},
        {"keep_rows": True},
    ):
        model = DeepGPRegressor(**QUICK, **known).fit(TABLE, COUNTS)
        assert finite(model.predict(TABLE)) and "'n'" in model.summary()
    model = DeepGPRegressor(**QUICK).fit(FRAME, COUNTS, event=FAILED).partial_fit(FRAME / 2, COUNTS, event=FAILED)
    assessment = reports.assess(model, FRAME, COUNTS, event=FAILED)
    assert finite(model.score(FRAME, COUNTS, event=FAILED), assessment.scores()["concordance"])
    assert reports.plot_survival(assessment).lines
    assert reports.plot_forecast(reports.assess(DeepGPRegressor(**QUICK).fit(TABLE, Y, time="n"), TABLE, Y)).lines


def test_sets_and_the_rows_file():
    DeepGPClassifier(**QUICK, monotonic_cst=[1, 0]).fit(FRAME, Y > 0).save("m.gp")
    model = stratagp.load("m.gp", rows=False)
    assert Path("m.gp.rows").exists() and model.predict_set(FRAME, level=0.9).shape == (30, 2)
    assert {"auc", "average_precision", "recall", "set_coverage_90"} <= {*reports.assess(model, FRAME, Y > 0).scores()}


def test_a_campaign():
    space, rules = dict.fromkeys(["p", "q", "oven", "wet"], (0, 1)), {"constraints": ["count(p, q) <= 1"]}
    rules |= {"same_in_batch": ["oven"], "limits": {"clear": "yes"}, "result_ranges": {"y": (0, 1)}}
    optimizer = stratagp.Optimizer(space, {"y": "maximize"}, **rules)
    points = optimizer.ask(6, fixed={"wet": 0.5})
    optimizer.tell(points, ["failed", *({"y": own["p"], "clear": "yes"} for own in points[1:])])
    assert optimizer.recommend(fixed={"wet": 0.2})[0]["wet"] == 0.2 and finite(optimizer.chance_of_failure(points))
    reports.write_study(optimizer, "study.html", level=0.9)


def test_a_simulator():
    model = DeepGPRegressor(likelihood="noise_free").fit(FRAME, ["failed", *(FRAME["a"] + FRAME["b"])[1:]])
    found = stratagp.infer_parameters(model, [0.5], {"a": stats.norm(0, 0.5)}, given={"b": 0}, noise_std=0.1, level=0.9)
    assert found.parameters["a"].lower < found.samples["a"].mean() < found.parameters["a"].upper
    assert finite(found.chance_of_discrepancy, len(found.cautions), model.chance_of_failure(FRAME))
    assert finite(stratagp.sensitivity(model, {}).chance_of_failure.upper)
    assert len(stratagp.most_informative(model, FRAME / 2, 2, threshold=0)) == 2
    reports.write_inference(found, "found.html")


def test_the_commands():
    TABLE.with_columns(y=COUNTS, failed=FAILED).write_csv("t.csv")
    fit = f"fit t.csv --target y --out m.gp {FIT}"
    command(f"{fit} --exposure n --increasing a --decreasing b --keep-rows")
    command(f"{fit} --trials n --circular a=4")
    command(f"{fit} --event failed")
    command("evaluate m.gp t.csv --event failed")
    command(f"fit t.csv --target failed --out m.gp {FIT}")
    command("predict m.gp t.csv --set 0.9 --out p.csv")
    assert sum("failed_set_" in name for name in added_columns("p.csv")) == 2

    FRAME.with_columns(y=pl.Series(["failed", *map(str, Y[1:])])).write_csv("t.csv")
    command("fit t.csv --target y --likelihood noise_free --out m.gp")
    command("predict m.gp t.csv --out p.csv")
    assert "failure_probability" in added_columns("p.csv")
    Path("seen.csv").write_text("y\n0.1\n")
    command("infer m.gp seen.csv --bound a=-1:1 --normal b=0:0.3 --noise-std 0.2 --out s.csv --report r.html")
    Path("study.toml").write_text('target = ["y"]\nbound = ["a=-2:2", "b=-2:2"]')
    command("suggest t.csv --study study.toml --goal maximize --fix a=0 --same b --result-range y=-9:9 --out n.xlsx")
    command("suggest t.csv --study study.toml --threshold 0 --out next.csv")
    assert pl.read_csv("s.csv").columns == ["a", "b"] and Path("n.xlsx").exists()
