"""The command line, on generated tables."""

import base64
import io
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from commanding import finished, launch, run, signal_at
from samples import base, blobs

from stratagp import load

QUICK = ["--inducing", "16", "--max-steps", "300"]
HOSTILE = ["<script>alert(1)</script>", "=1+1 $\\oops{$", "\x1b[31m[bold]赤"]


def numbers(n_rows, seed):
    x, y = base(n_rows, seed=seed)
    return pl.DataFrame({"id": np.arange(n_rows), "dose": x[:, 0], "heat": x[:, 1], "yield": y})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    numbers(300, 0).write_csv(folder / "train.csv")
    numbers(200, 1).write_csv(folder / "test.csv")
    told = run("fit", folder / "train.csv", "--target", "Yield", "--out", folder / "m.gp", *QUICK).stderr
    assert "Task: regression" in told
    assert "Left out 1 column: 'id'" in told
    return folder


@pytest.fixture(scope="module")
def classes(folder):
    x, codes = blobs()
    table = pl.DataFrame(
        {"<b>$x$": x[:, 0], "@side": np.where(x[:, 1] > 2, *HOSTILE[:2]), "kind": np.array(HOSTILE)[codes]}
    )
    table.write_csv(folder / "classes.csv")
    told = run("fit", folder / "classes.csv", "--target", "kind", "--out", folder / "c.gp", *QUICK).stderr
    assert "Task: classification" in told
    return folder / "c.gp", folder / "classes.csv"


def test_predict_echoes_every_row_and_agrees_with_python(folder):
    table, out = (
        numbers(200, 1),
        pl.read_csv(io.StringIO(run("predict", folder / "m.gp", folder / "test.csv").stdout)),
    )
    assert out.columns == [*table.columns, "yield_mean", "yield_std", "yield_lower", "yield_upper"]
    assert out.select(table.columns).equals(table)
    predicted = load(folder / "m.gp").predict_distribution(table)
    np.testing.assert_allclose(out[:, 4:].to_numpy().T, [predicted.mean, predicted.std, *predicted.interval(0.95)])


def test_predict_reads_another_dialect_from_standard_input(folder):
    result = run("predict", folder / "m.gp", "-", stdin="HEAT;Dose;yield\r\n0,5;1,25;unknown\r\nn/a;0,1;\r\n")
    out = pl.read_csv(io.StringIO(result.stdout))
    assert out["yield_mean"][0] == pytest.approx(
        load(folder / "m.gp").predict(pl.DataFrame({"dose": [1.25], "heat": [0.5]}))[0]
    )
    assert len(out) == 2
    assert "1 empty cell" in result.stderr


@pytest.mark.parametrize(("name", "read"), [("p.parquet", pl.read_parquet), ("p.jsonl", pl.read_ndjson)])
def test_typed_formats_hold_numbers(folder, name, read):
    run("predict", folder / "m.gp", folder / "test.csv", "--out", folder / name)
    assert read(folder / name).select("dose", "yield", "yield_mean").dtypes == [pl.Float64] * 3


def test_evaluate(folder):
    scores, table = (
        json.loads(run("evaluate", folder / "m.gp", folder / "test.csv", "--json").stdout),
        numbers(200, 1),
    )
    predicted, y = load(folder / "m.gp").predict_distribution(table), table["yield"].to_numpy()
    lower, upper = predicted.interval(0.9)
    assert scores == pytest.approx(
        {
            "n_rows": 200,
            "log_likelihood": predicted.log_prob(y).mean(),
            "rmse": np.sqrt(np.mean((predicted.mean - y) ** 2)),
            "coverage_90": np.mean((lower <= y) & (y <= upper)),
        }
    )
    assert "training table" in run("evaluate", folder / "m.gp", folder / "train.csv").stderr


def test_classes_are_predicted_and_scored_and_their_text_is_inert(classes):
    scores = json.loads(run("evaluate", *classes, "--json").stdout)
    assert set(scores) == {"n_rows", "log_likelihood", "accuracy", "ece"}
    assert scores["accuracy"] > 0.99
    printed = run("predict", *classes).stdout
    out = pl.read_csv(io.StringIO(printed))
    assert (out["kind"] == out["kind_predicted"]).mean() > 0.99
    np.testing.assert_allclose(out[:, 4:].to_numpy().sum(axis=1), 1)
    assert "\x1b" not in printed + run("inspect", classes[1]).stdout
    assert ",=1+1" not in printed


def pictures(page):
    return [ElementTree.fromstring(base64.b64decode(code)) for code in re.findall(r'base64,([^"]+)', page)]


def test_the_report_of_a_regression(folder):
    run("report", folder / "m.gp", folder / "test.csv", "--out", folder / "r.html")
    page = (folder / "r.html").read_text()
    for text in (
        "smaller than a constant",
        "The intervals hold",
        "These are not the training rows",
        "Effect of dose",
        "Layer 2",
    ):
        assert text in page
    assert len(pictures(page)) == 9
    assert not re.search(r"https?:|<script|<link", page)


def test_the_report_of_a_classifier_keeps_text_as_text(classes, folder):
    run("report", *classes, "--out", folder / "c.html")
    page = (folder / "c.html").read_text()
    for text in ("These are the training rows", "Confusion matrix", "Reliability", "&lt;b&gt;$x$"):
        assert text in page
    assert not re.search(r"<script|<b>|\x1b", page)
    assert "<b>$x$" in {text for picture in pictures(page) for text in picture.itertext()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit train.csv --target yeild --out old.gp", "Did you mean 'yield'"),
        ("fit train.csv --target yield --drop yield --out old.gp", "both as --target and as --drop"),
        ("fit train.csv --target yield --out train.csv", "overwrite an input"),
        ("fit train.csv --target yield --out nowhere/m.gp", "does not exist"),
        ("fit train.csv --target yield --out old.gp --kernel nope", "'rbf'"),
        ("fit train.csv --target yield --out old.gp --model exact --layers 2", "--layers does not apply"),
        ("fit absent.csv --target yield --out old.gp", "absent.csv"),
        ("predict absent.gp test.csv", "absent.gp: No such file"),
        ("predict test.csv m.gp", "not a stratagp model"),
        ("predict m.gp test.csv --level 90", "between 0 and 1"),
        ("predict m.gp short.csv", "'heat'"),
        ("evaluate m.gp short.csv", "true values"),
        ("report m.gp test.csv --out m.gp", "overwrite an input"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_harms_nothing(folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    (folder / "old.gp").write_text("old")
    (folder / "short.csv").write_text("dose,other\n1,2\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(*arguments.split(), code=2)
    [error] = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert message in error
    assert not result.stdout
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_compare_ranks_the_models_and_saves_the_winner(tmp_path):
    numbers(60, 0).write_csv(tmp_path / "t.csv")
    flags = ["--target", "yield", "--folds", 2, "--max-steps", 150, "--json", "--out", tmp_path / "w.gp"]
    result = json.loads(run("compare", tmp_path / "t.csv", *flags).stdout)
    scores = {name: own["log_likelihood"]["mean"] for name, own in result["models"].items()}
    assert list(scores) == [
        "constant",
        "exact GP",
        "sparse GP",
        "1 layer",
        "deep GP, 2 layers",
        "deep GP, 3 layers",
    ]
    assert (max(scores, key=scores.get), min(scores, key=scores.get)) == (result["winner"], "constant")
    assert set(result["models"]["constant"]) == {"log_likelihood", "rmse", "crps", "coverage_90", "seconds"}
    assert result["verdict"].startswith("Depth")
    assert load(tmp_path / "w.gp").score(numbers(99, 1), numbers(99, 1)["yield"]) > 0.9


@pytest.mark.slow
def test_the_demo(tmp_path):
    printed = run("demo", "--out", tmp_path, "--max-steps", 40).stdout
    assert re.search(r"sparse GP +-\d.*\ndeep GP +-\d", printed)
    assert (tmp_path / "mountain_car.png").read_bytes().startswith(b"\x89PNG")
    assert "Verdict" in (tmp_path / "report.html").read_text()


def test_ctrl_c_saves_the_model_beside_an_old_one(tmp_path):
    numbers(100, 0).write_csv(tmp_path / "t.csv")
    (tmp_path / "m.gp").write_text("old")
    command = ["fit", "t.csv", "--target", "yield", "--out", "m.gp", "--layers", 1]
    code, told = finished(launch(*command, before=signal_at(120, "SIGINT"), cwd=tmp_path))
    assert (code, "Traceback" in told) == (130, False)
    assert (tmp_path / "m.gp").read_text() == "old"
    assert load(tmp_path / "m.interrupted.gp").n_iter_ == 80


def test_inspect_describes_columns_without_importing_jax(folder):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "stratagp",
        "inspect",
        folder / "train.csv",
        "--target",
        "yield",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.search(r"id +left out.*\ndose +number.*\nheat +number.*\nyield +target", done.stdout)
    assert "polars" in done.stderr
    assert not re.search(r"\| +(jax|sklearn)\b(?!typing)", done.stderr)
