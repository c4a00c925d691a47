"""Targets with no name or an awkward one, and flags that must change the model."""

import base64
import io
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from commanding import MODELS, run
from release.write_fixtures import table

from stratagp import load
from stratagp.reports import assess, write_report

BRIEF = ["--layers", 1, "--inducing", 4, "--max-steps", 20]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(x, targets):
    pl.DataFrame(targets | {"a": x[:, 0], "b": x[:, 1]}).write_csv("t.csv")


@pytest.mark.parametrize(
    ("name", "kind", "titles"),
    [("sparse", "number", ["*"]), ("exact", "pair", ["v", "u"]), ("robustmax", "classes", ["grade"])],
)
def test_target_names_the_column_of_an_unnamed_y(name, kind, titles):
    (x, y), model = table(kind, 100, 40), MODELS / f"{name}.gp"
    write(x, dict(zip(titles, y.reshape(40, -1).T, strict=True)))
    assert "--target" in run("evaluate", model, "t.csv", code=2).stderr
    flags = [word for title in titles for word in ("--target", title)]
    scores = json.loads(run("evaluate", model, "t.csv", *flags, "--json").stdout)
    assert scores["log_likelihood"] == pytest.approx(assess(load(model), x, y).log_probs.mean())


def test_the_report_of_an_unnamed_y_takes_the_columns_name(tmp_path):
    x, y = table("number", 100, 40)
    write(x, {"*": y})
    run("report", MODELS / "sparse.gp", "t.csv", "--target", "*")
    assert re.search(r"<title>[^<]*\*", (tmp_path / "report.html").read_text())


def test_an_input_called_y_is_not_taken_for_an_unnamed_target():
    (x, y), model = table("number", 100, 40), load(MODELS / "sparse.gp")
    frame = pl.DataFrame({"x": x[:, 0], "y": x[:, 1], "height": y})
    model.set_params(max_steps=20).fit(frame["x", "y"], y).save("m.gp")
    frame.write_csv("t.csv")
    assert "'y' is one of the model's inputs" in run("evaluate", "m.gp", "t.csv", code=2).stderr
    assert "rmse" in run("evaluate", "m.gp", "t.csv", "--target", "height").stdout


def with_targets(name, **changes):
    model = load(MODELS / name)
    model.fitted_ = replace(model.fitted_, targets=replace(model.fitted_.targets, **changes))
    return model


@pytest.mark.parametrize(
    ("name", "kind", "added"), [("sparse", "number", "mean"), ("robustmax", "classes", "predicted")]
)
def test_a_target_named_by_a_star_is_predicted_and_judged(name, kind, added):
    (x, y), model = table(kind, 100, 40), with_targets(f"{name}.gp", names=("*",))
    model.save("m.gp")
    write(x, {"*": y})
    predicted = pl.read_csv(io.StringIO(run("predict", "m.gp", "t.csv").stdout))
    assert predicted[f"*_{added}"].to_list() == pytest.approx(model.predict(x).tolist())
    assert json.loads(run("evaluate", "m.gp", "t.csv", "--json").stdout)["n_rows"] == 40


def test_characters_that_xml_forbids_are_spelt_out_in_plots(tmp_path):
    model = with_targets("robustmax.gp", classes=np.array(["a\uffff", "b\ufffe", "c\x08"]))
    write_report(assess(model, table("classes")[0], np.resize(model.classes_, 12)), "r.html")
    pictures = re.findall(r'base64,([^"]+)', (tmp_path / "r.html").read_text())
    texts = {text for code in pictures for text in ElementTree.fromstring(base64.b64decode(code)).itertext()}
    assert {r"a\uffff", r"b\ufffe", r"c\x08"} <= texts


def test_weight_says_how_much_each_row_counts():
    x, y = table("number", n_rows=24)
    # Each input occurs twice: with weight 9 at y, and with weight 1 at y + 10.
    write(x, {"id": np.arange(24), "y": y + np.repeat([0, 10], 12), "n": np.repeat([9, 1], 12)})
    told = run(
        "fit", "t.csv", "--target", "Y", "--weight", "n", "--model", "exact", "--max-steps", 40, "--out", "m.gp"
    ).stderr
    assert "Task: regression" in told
    assert "Left out 1 column: 'id'" in told
    model = load("m.gp")
    assert "n" not in model.feature_names_in_
    assert np.mean(model.predict(pl.read_csv("t.csv")) - y) == pytest.approx(1, abs=0.5)


def test_weight_reaches_an_update():
    x, y = table("number")
    write(x, {"y": y, "n": -np.ones(12)})
    told = run("update", MODELS / "poisson.gp", "t.csv", "--weight", "n", "--out", "m.gp", code=2).stderr
    assert "sample_weight must be finite and not negative" in told


def test_task_overrides_what_the_target_suggests():
    x, y = table("truth", n_rows=24)
    write(x, {"y": y.astype(int)})
    assert "Task: classification" in run("inspect", "t.csv", "--target", "y").stderr
    run("fit", "t.csv", "--target", "y", "--task", "regression", *BRIEF, "--out", "m.gp")
    assert type(load("m.gp")).__name__ == "DeepGPRegressor"


@pytest.mark.parametrize(("flags", "order"), [((), ("full", "gaps")), (("--keep-order",), ("gaps", "full"))])
def test_keep_order_overrides_putting_the_fullest_target_first(flags, order):
    x, y = table("pair", n_rows=24)
    write(x, {"gaps": [None] * 6 + y[6:, 0].tolist(), "full": y[:, 1]})
    targets = ["--target", "gaps", "--target", "full", "--model", "autoregressive"]
    run("fit", "t.csv", *targets, *flags, "--inducing", 4, "--max-steps", 1, "--out", "m.gp")
    assert load("m.gp").order_ == order


def test_a_target_named_by_a_star_is_fitted():
    x, y = table("number", n_rows=24)
    write(x, {"*": y})
    run("fit", "t.csv", "--target", "*", "--model", "exact", "--max-steps", 20, "--out", "m.gp")
    assert (load("m.gp").target_names_, list(load("m.gp").feature_names_in_)) == (("*",), ["a", "b"])
