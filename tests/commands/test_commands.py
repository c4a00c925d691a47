"""The command line, on generated tables."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from commanding import MODELS, finished, launch, run, signal_at
from release.write_fixtures import sales
from samples import base, blobs

from stratagp import DataWarning, load
from stratagp.cli import demo
from stratagp.datasets import mountain_car
from stratagp.reports import comparison
from stratagp.tables.streaming import sampling

QUICK = ["--layers", 1, "--inducing", 16, "--max-steps", 100]
HOSTILE = ["<script>alert(1)</script>", "=1+1 $\\oops{$", "\x1b[31m[bold]赤"]


def numbers(n_rows, seed):
    x, y = base(n_rows, seed=seed)
    return pl.DataFrame({"id": np.arange(n_rows), "dose": x[:, 0], "heat": x[:, 1], "yield": y})


def parsed(text):
    """A table of `sales`, read without stratagp."""
    table = pl.read_csv(io.StringIO(text.replace(" kg", "")), separator=";", decimal_comma=True, null_values="-999")
    return table.with_columns(pl.col("day").str.to_date("%d/%m/%Y"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """m.gp is a default regressor that was fitted to seen.csv."""
    folder = tmp_path_factory.mktemp("commands")
    shutil.copy(MODELS / "default_regressor.gp", folder / "m.gp")
    (folder / "seen.csv").write_text(sales())
    (folder / "test.csv").write_text(sales(47, 200))
    numbers(300, 0).write_csv(folder / "train.csv")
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
    cells = pl.read_csv(folder / "test.csv", separator=";")
    out = pl.read_csv(io.StringIO(run("predict", folder / "m.gp", folder / "test.csv").stdout))
    assert out.columns == [*cells.columns, "price_mean", "price_std", "price_lower", "price_upper"]
    assert out.select(cells.columns).equals(cells)
    predicted = load(folder / "m.gp").predict_distribution(parsed(sales(47, 200)))
    np.testing.assert_allclose(out[:, 4:].to_numpy().T, [predicted.mean, predicted.std, *predicted.interval(0.95)])


def test_predict_reads_another_dialect_from_standard_input(folder):
    text = "AREA\tDay\tshop\tprice\r\n41,5 kg\t13/02/2023\tshop b\tunknown\r\nn/a\t14/02/2023\tshop c\t\r\n"
    result = run("predict", folder / "m.gp", "-", stdin=text)
    out = pl.read_csv(io.StringIO(result.stdout))
    with pytest.warns(DataWarning):
        expected = load(folder / "m.gp").predict(parsed("day;shop;area\n13/02/2023;shop b;41,5\n14/02/2023;shop c;"))
    np.testing.assert_allclose(out["price_mean"], expected)
    assert "1 empty cell" in result.stderr


@pytest.mark.parametrize(("name", "read"), [("p.parquet", pl.read_parquet), ("p.jsonl", pl.read_ndjson)])
def test_typed_formats_hold_numbers(folder, name, read):
    run("predict", folder / "m.gp", folder / "test.csv", "--out", folder / name)
    assert read(folder / name).select("area", "price_mean").dtypes == [pl.Float64] * 2
    # A column that the model does not read becomes numbers too.
    run("predict", MODELS / "sparse.gp", "-", "--out", folder / name, stdin="a,b,y\n0.5,1.5,2.5\n")
    assert read(folder / name).select("a", "y", "y_mean").dtypes == [pl.Float64] * 3


def test_evaluate(folder):
    scores = json.loads(run("evaluate", folder / "m.gp", folder / "test.csv", "--json").stdout)
    table = parsed(sales(47, 200))
    predicted, y = load(folder / "m.gp").predict_distribution(table), table["price"].to_numpy()
    lower, upper = predicted.interval(0.9)
    assert scores == pytest.approx(
        {
            "n_rows": 200,
            "log_likelihood": predicted.log_prob(y).mean(),
            "rmse": np.sqrt(np.mean((predicted.mean - y) ** 2)),
            "coverage_90": np.mean((lower <= y) & (y <= upper)),
        }
    )
    assert "training table" in run("evaluate", folder / "m.gp", folder / "seen.csv").stderr


def test_classes_are_predicted_and_scored_and_their_text_is_inert(classes):
    scores = json.loads(run("evaluate", *classes, "--json").stdout)
    assert set(scores) == {
        "n_rows",
        "log_likelihood",
        "accuracy",
        "ece",
        "auc",
        "average_precision",
        "recall",
        "set_coverage_90",
        "classes",
    }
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
        "Effect of area",
        "Layer 2",
    ):
        assert text in page
    assert len(pictures(page)) == 10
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
        ("predict m.gp short.csv", "'area'"),
        ("evaluate m.gp short.csv", "true values"),
        ("report m.gp test.csv --out m.gp", "overwrite an input"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_harms_nothing(folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    (folder / "old.gp").write_text("old")
    (folder / "short.csv").write_text("day,shop\n13/02/2023,shop b\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(*arguments.split(), code=2)
    [error] = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert message in error
    assert not result.stdout
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.slow
def test_compare_ranks_the_models_and_saves_the_winner(tmp_path):
    numbers(60, 0).write_csv(tmp_path / "t.csv")
    flags = ["--target", "yield", "--folds", 2, "--max-steps", 150, "--json", "--out", tmp_path / "w.gp"]
    result = json.loads(run("compare", tmp_path / "t.csv", *flags).stdout)
    scores = {name: judged["log_likelihood"]["mean"] for name, judged in result["models"].items()}
    assert scores.pop("linear model") < scores.pop("boosted trees") < max(scores.values())
    assert "'boosted trees'" in result["baseline_verdict"]
    assert list(scores) == ["constant", "exact GP", "sparse GP", "1 layer", "deep GP, 2 layers", "deep GP, 3 layers"]
    assert (max(scores, key=scores.get), min(scores, key=scores.get)) == (result["winner"], "constant")
    assert set(result["models"]["constant"]) == {"log_likelihood", "rmse", "crps", "coverage_90", "seconds"}
    deep, shallow = (max(names, key=scores.get) for names in (list(scores)[4:], list(scores)[1:4]))
    opening = {True: "Depth helped", False: "Depth did not help", None: "Depth made no clear"}[result["depth_helped"]]
    assert re.match(f"{opening}.*'{deep}' scores .*'{shallow}'", result["verdict"])
    assert f"{scores[deep] - scores[shallow]:+.3f} ±" in result["verdict"]
    saved, winner = load(tmp_path / "w.gp"), comparison.candidates(False, 60, 0, 150)[result["winner"]]
    assert (type(saved), saved.get_params() | {"verbose": False}) == (type(winner), winner.get_params())
    assert saved.score(numbers(99, 1), numbers(99, 1)["yield"]) > 0.9


@pytest.mark.slow
def test_compare_on_a_stream_says_first_that_a_sparse_winner_cannot_be_saved(tmp_path, monkeypatch):
    def judged(models, *arguments):
        arguments[-1]("The folds start.")
        scores = dict.fromkeys(["constant", *models], 0.0) | {"sparse GP": 2.0, "1 layer": 1.0}
        return {name: {"log_likelihood": [score] * 2, "converged": [1.0] * 2} for name, score in scores.items()}

    monkeypatch.setattr(comparison, "cross_validate", judged)
    (tmp_path / "data").mkdir()
    monkeypatch.setattr(sampling, "MOST_ROWS", 300)
    numbers(2000, 0).write_csv(tmp_path / "data" / "t.csv")
    result = run("compare", tmp_path / "data", "--target", "yield", "--max-steps", 20, "--out", tmp_path / "w.gp")
    assert result.stderr.index("cannot take a streamed table") < result.stderr.index("The folds start.")
    assert "Winner: sparse GP" in result.stdout
    assert load(tmp_path / "w.gp").n_layers == 1


@pytest.mark.slow
def test_the_demo(tmp_path):
    printed = run("demo", "--out", tmp_path, "--max-steps", 40).stdout
    assert re.search(r"sparse GP, 1 layer +-\d.*\nThe poster's deep GP, 3 layers +-\d.*\nThe default", printed)
    assert (tmp_path / "mountain_car.png").read_bytes().startswith(b"\x89PNG")
    assert "Verdict" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_demos_hidden_layers_more_than_halve_the_error():
    states, steps = mountain_car(demo._GRID)
    order = np.random.default_rng(0).permutation(len(steps))
    train, test = order[: demo._TRAINING_ROWS], order[-2000:]
    X, y = pl.DataFrame(states[train]), pl.Series("steps", steps[train])
    models = (demo._variational_gp(X, y, n_layers, demo._STEPS) for n_layers in (1, 3))
    sparse, deep = (np.mean((model.predict(pl.DataFrame(states[test])) - steps[test]) ** 2) ** 0.5 for model in models)
    assert deep < min(1.5, sparse / 2)


def test_ctrl_c_saves_the_model_beside_an_old_one(tmp_path):
    numbers(100, 0).write_csv(tmp_path / "t.csv")
    (tmp_path / "m.gp").write_text("old")
    command = ["fit", "t.csv", "--target", "yield", "--out", "m.gp", "--layers", 1]
    code, told = finished(launch(*command, before=signal_at(50, "SIGINT"), cwd=tmp_path))
    assert (code, "Traceback" in told) == (130, False)
    assert (tmp_path / "m.gp").read_text() == "old"
    assert load(tmp_path / "m.interrupted.gp").n_iter_ == 50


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
    assert not re.search(r"\| +(jax|sklearn|scipy)\b(?!typing)", done.stderr)
