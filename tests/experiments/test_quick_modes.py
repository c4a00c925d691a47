"""Each experiment runs in its quick mode, writes its records and figure, and resumes."""

import importlib
import json
import re
import sys

import manual_tables
import numpy as np
import polars as pl
import pytest
from records import Records
from samples import base


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "arguments", "score"),
    [
        ("poster_uci", ["--sets", "energy", "--models", "SGP 100", "DGP 2", "AEP 2"], "log_likelihood"),
        ("poster_images", ["mnist", "--models", "DGP 2"], "accuracy"),
        ("poster_images", ["generated_rectangles", "--models", "SGP 100"], "accuracy"),
        ("poster_completion", ["--models", "SGP", "SGP logistic"], "ssim_half"),
        ("poster_mountain_car", [], "rmse"),
    ],
)
def test_quick_mode(data_folder, tmp_path, monkeypatch, capsys, script, arguments, score):
    flags = ["--mode", "quick", "--data", str(data_folder), "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", [script, *arguments, *flags])
    module = importlib.import_module(script)
    module.main()
    (path,), table = tmp_path.glob("*_quick.jsonl"), capsys.readouterr().out
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert all(np.isfinite(record[score]) and f"| {record['model']} |" in table for record in records)
    assert {"seed", "settings", "versions"} <= set(records[-1])
    assert path.with_suffix(".png").stat().st_size > 5000

    monkeypatch.setattr(module, "run", None)
    module.main()
    assert capsys.readouterr().out == table


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("script", "arguments", "row"),
    [
        ("active", ["--sets", "digits"], "digits, error rate"),
        ("optimisation", ["--problems", "cliff", "--methods", "exact GP", "random"], "cliff"),
        ("continual", ["--data", ".", "--sets", "power"], r"power \| -?[\d.]+ \| ( \| -?[\d.]+){3}"),
        ("multioutput", ["--data", ".", "--sets", "eeg"], r"b( \| \d[^|]*%){2}"),
    ],
)
def test_quick_flag(tmp_path, monkeypatch, capsys, script, arguments, row):
    monkeypatch.chdir(tmp_path)
    x, y = base(60)
    monkeypatch.setattr("stratagp.datasets.uci", lambda *_, **__: (x[:50], y[:50], x[50:], y[50:]))
    whole = pl.DataFrame({"time": x[:, 0], "a": x[:, 1], "b": y})
    whole.write_csv("eeg.csv")
    whole.with_columns(pl.when(pl.int_range(60) < 50).then("b")).write_csv("eeg.train.csv")
    monkeypatch.setattr(sys, "argv", [script, *arguments, "--quick", "--out", "."])
    importlib.import_module(script).main()
    table = capsys.readouterr().out
    assert re.search(rf"\| {row} \|", table)
    assert "nan" not in table
    assert (tmp_path / f"{script}_quick.png").stat().st_size > 5000


def test_a_rerun_at_another_commit_replaces_only_its_own_record(tmp_path, monkeypatch):
    records = Records(tmp_path / "runs.jsonl")
    monkeypatch.setattr("records.source_commit", lambda: "old")
    records.add(model="a", score=1)
    records.add(model="b", score=2)
    assert not records.lacks(model="a")
    monkeypatch.setattr("records.source_commit", lambda: "new")
    assert records.lacks(model="a") and records.lacks(model="b")
    records.add(model="a", score=3)
    assert [(record["score"], record["commit"]) for record in records.where()] == [(2, "old"), (3, "new")]


@pytest.mark.parametrize("name", ["results.md", "poster.md"])
def test_the_tables_of_the_manual_are_those_of_the_records(name):
    [page] = [path.read_text() for path in manual_tables.PAGES if path.name == name]
    assert manual_tables.with_current_tables(page) == page, "Run experiments/manual_tables.py."
    assert manual_tables.with_current_tables(page.replace("| 0.", "| 9.")) != page.replace("| 0.", "| 9.")
