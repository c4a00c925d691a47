"""Each poster experiment runs in its quick mode, writes its records and figure, and resumes."""

import importlib
import json
import sys

import numpy as np
import pytest
from records import Records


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


def test_a_record_that_was_cut_short_is_run_again(tmp_path):
    records = Records(tmp_path / "runs.jsonl")
    records.path.write_text('{"model": "a", "settings": {"nested": {"steps": 1}}')
    records.add(model="b")
    assert [record["model"] for record in records.where()] == ["b"]
