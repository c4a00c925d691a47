"""--group, --time, --bounds, --spec and --novelty, and limits in files."""

import io

import numpy as np
import polars as pl
import pytest
from commanding import run
from matplotlib.figure import Figure
from samples import base

import stratagp
from stratagp.reports import assess, plot_effect
from stratagp.reports.drawing import separate_ticks, ticks_overlap
from stratagp.reports.surprises import surprises

EXACT = ("--model", "exact", "--max-steps", 60)


def table(result):
    return pl.read_csv(io.StringIO(result.stdout))


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), batch = base(100), np.arange(100) // 5
    y = np.clip(5 + 2 * y + np.random.default_rng(0).normal(size=20)[batch], 0, 9).round(3)
    frame = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "batch": batch, "y": y})
    frame.write_csv("t.csv")
    return frame


def test_a_group_is_no_input_and_bounds_hold(runs):
    told = run("fit", "t.csv", "--target", "y", "--group", "batch", "--bounds", "0:9", *EXACT, "--out", "m.gp").stderr
    assert "Differences between groups make up" in told
    runs.drop("batch", "y").write_csv("new.csv")
    got = table(run("predict", "m.gp", "new.csv"))
    assert (got["y_lower"].min() >= 0, got["y_upper"].max()) == (True, 9)
    assert got.columns == ["a", "b", "y_mean", "y_std", "y_lower", "y_upper"]


def test_a_specification_is_met_jointly(runs):
    runs.select("a", "b", "y", z=pl.col("a") + 0.3 * np.random.default_rng(1).normal(size=100)).write_csv("t.csv")
    run("fit", "t.csv", "--target", "y", "--target", "z", *EXACT, "--out", "m.gp")
    got = table(run("predict", "m.gp", "t.csv", "--spec", "y=4:7", "--spec", "z=:0.5", "--novelty"))
    y, z = stratagp.load("m.gp").predict_distribution(runs).sample(4000).T
    np.testing.assert_allclose(got["spec_probability"], np.mean((y >= 4) & (y <= 7) & (z <= 0.5), axis=1), atol=0.03)
    assert got.columns[-1] == "novelty"
    assert "TARGET=LOW:HIGH" in run("predict", "m.gp", "t.csv", "--spec", "4:7", code=2).stderr


def test_limits_in_a_file_are_fitted_and_judged(runs):
    y = pl.col("y")
    runs.select("a", "b", y=pl.when(y < 4).then(pl.lit("< 4")).otherwise(y.cast(pl.String))).write_csv("t.csv")
    run("fit", "t.csv", "--target", "y", *EXACT, "--out", "m.gp")
    assert table(run("predict", "m.gp", "t.csv")).filter(y == "< 4")["y_mean"].mean() < 3.7
    assert "100" in run("evaluate", "m.gp", "t.csv").stdout


def test_inspect_notes_repeats(runs):
    pl.concat([runs, runs[:30]]).write_csv("t.csv")
    result = run("inspect", "t.csv", "--target", "y")
    assert "30 of 130 rows repeat" in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--bounds", "9:0"), "LOW:HIGH"), (("--bounds", "1:8"), "outside its bounds"), (("--group", "lot"), "'lot'")],
)
def test_bad_flags_are_named(flags, message):
    assert message in run("fit", "t.csv", "--target", "y", *flags, "--out", "m.gp", code=2).stderr


def test_an_effect_in_a_mixture_keeps_the_sum():
    x = np.random.default_rng(0).dirichlet(np.ones(3), 100)
    model = stratagp.ExactGPRegressor(max_steps=60).fit(x, y := x @ [1, 2, 3.0])
    shares, effect = plot_effect(assess(model, x, y), "x0", ax=Figure().subplots()).lines[0].get_data()
    # The other parts, worth 2 to 3 each, must make up the rest.
    assert np.all((effect > 2 - shares - 0.02) & (effect < 3 - 2 * shares + 0.02))


def test_the_most_surprising_row_is_the_one_that_its_own_noise_cannot_explain(base_model):
    x, y = base(300, seed=1)
    x[0], y[0] = (6, 6), base_model.predict([[6, 6]])[0] + 1
    y[7] += 0.7
    assert surprises(assess(base_model, x, y))[0][0] == 7


def test_crowded_ticks_are_thinned():
    ax = Figure(figsize=(2.5, 2), layout="constrained").subplots()
    ax.plot([100_000.25, 100_000.75], [0, 1])
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=10)
    ax.figure.draw_without_rendering()
    assert ticks_overlap(ax.xaxis)
    separate_ticks(ax)
    ax.figure.draw_without_rendering()
    assert not ticks_overlap(ax.xaxis)
