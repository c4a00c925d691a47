"""What the user knows, on the command line."""

import json

import numpy as np
import polars as pl
import pytest
from commanding import run
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

pytestmark = pytest.mark.slow


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator, n = np.random.default_rng(0), 600
    a, wind, years = generator.normal(size=n), generator.uniform(0, 360, n), generator.integers(1, 30, n)
    life, watched = generator.exponential(40 * np.exp(0.7 * a)), generator.uniform(1, 72, n)
    frame = pl.DataFrame({"a": a, "wind": wind, "years": years, "site": generator.choice(["north", "south"], n)})
    targets = {
        "claims": {"claims": generator.poisson(years * np.exp(0.4 * a + 0.5 * np.cos(np.radians(wind)) - 1))},
        "months": {"months": np.minimum(life, watched), "failed": np.where(life < watched, "yes", "no")},
        "fraud": {"fraud": np.where(a + generator.logistic(size=n) > 3.2, "yes", "no")},
        "sales": {"day": np.arange(n), "sales": 50 + np.arange(n) / 20 + 5 * np.sin(np.arange(n) / 7 * 2 * np.pi) + a},
    }
    for name, columns in targets.items():
        frame.with_columns(**{key: pl.Series(cells) for key, cells in columns.items()})[:200].write_csv(f"{name}.csv")
        frame.with_columns(**{key: pl.Series(cells) for key, cells in columns.items()})[200:].write_csv(
            f"{name}_new.csv"
        )
    return tmp_path


def fit(target, *flags):
    told = run("fit", f"{target}.csv", "--target", target, "--out", "m.gp", "--max-steps", 20, *flags)
    return told.stdout + told.stderr


def scores_and_page(target, files):
    run("report", "m.gp", f"{target}_new.csv", "--out", "r.html")
    scores = json.loads(run("evaluate", "m.gp", f"{target}_new.csv", "--json").stdout)
    return scores, (files / "r.html").read_text(encoding="utf-8")


def test_exposure_a_direction_and_an_angle(files):
    told = fit("claims", "--exposure", "years", "--increasing", "a", "--circular", "wind=360")
    scores, page = scores_and_page("claims", files)
    assert "never falls with 'a'" in told and "never falls" in page
    assert 0.88 < scores["coverage_90"] < 0.98


def test_lifetimes_keep_their_event_column(files):
    fit("months", "--event", "failed")
    scores, page = scores_and_page("months", files)
    assert scores["concordance"] > 0.6 and "Kaplan" in page
    run("update", "m.gp", "months_new.csv", "--out", "n.gp")
    pl.read_csv("months_new.csv").drop("failed").write_csv("bare.csv")
    assert "--event" in run("evaluate", "n.gp", "bare.csv", code=2).stderr


def test_a_rare_class_is_scored_and_spoken_of(files):
    fit("fraud")
    scores, page = scores_and_page("fraud", files)
    run("predict", "m.gp", "fraud_new.csv", "--set", 0.99, "--out", "p.csv")
    truth, chance = (rows := pl.read_csv("p.csv"))["fraud"] == "yes", rows["fraud_prob_yes"]
    assert scores["auc"] == pytest.approx(roc_auc_score(truth, chance), abs=0.005)
    assert scores["average_precision"] == pytest.approx(average_precision_score(truth, chance), abs=0.01)
    assert scores["recall"] == pytest.approx(recall_score(truth, chance > 0.5))
    assert "The rare class" in page and rows["fraud_set_yes"].filter(truth).mean() > scores["recall"]


def test_the_report_of_a_forecast_draws_it(files):
    assert "a season of 7" in fit("sales", "--time", "day")
    assert "backtest" in scores_and_page("sales", files)[1]
