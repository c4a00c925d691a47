"""A simulation engineer's questions: crashes, rare failures, runs for a threshold, and unknown parameters."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
from commanding import run
from samples import rmse
from scipy import stats

from stratagp import DeepGPRegressor, FitWarning, InputError, infer_parameters, load, most_informative, sensitivity

slow = pytest.mark.slow
SQUARE = {"x0": (0, 1), "x1": (0, 1)}


def design(count, width, seed=0):
    return stats.qmc.LatinHypercube(width, rng=seed).random(count)


def emulator(x, y):
    return DeepGPRegressor(likelihood="noise_free").fit(x, y)


def solver(x):
    """It dies in 6% of the square, where the output is highest."""
    return [float(np.tanh(a + b)) if a + b < 1.654 else "failed" for a, b in x]


@slow
@pytest.mark.parametrize("likelihood", ["noise_free", "auto"])
def test_crashes_are_modelled_and_no_chance_is_stated_without_them(likelihood, tmp_path):
    x, corners = design(100, 2), np.array([[0.2, 0.2], [0.97, 0.97]])
    DeepGPRegressor(likelihood=likelihood).fit(x, solver(x)).save(tmp_path / "m.gp")
    model = load(tmp_path / "m.gp")
    assert model.chance_of_failure(corners) == pytest.approx([0, 1], abs=0.25)
    assert np.isin(model.fitted_.failures.x, model.fitted_.inputs.transform(x)).any() == (likelihood == "noise_free")
    with pytest.warns(FitWarning, match="would fail"):
        found = sensitivity(model, SQUARE)
    high = found.chance_above(0.96)
    assert found.chance_of_failure == pytest.approx(0.06, abs=0.025) and high > 0.02 and 0.056 < high.upper < 0.14
    pool = design(500, 2, 1)
    assert pool[most_informative(model, pool, 8)].sum(axis=1).max() < 1.7
    model = load(tmp_path / "m.gp", rows=False).partial_fit(corners[1:], ["failed"])
    assert model.chance_of_failure(corners) == pytest.approx([0, 1], abs=0.3)


@slow
def test_rare_chances_are_measured():
    x = 12 * design(50, 2) - 6
    found = sensitivity(emulator(x, np.exp(x.sum(axis=1) / 8)), dict.fromkeys(SQUARE, stats.norm()))
    near, far = np.exp(np.sqrt(2) * stats.norm.isf([3e-5, 1e-7]) / 8)
    assert (estimate := found.chance_below(1 / near)) == pytest.approx(3e-5, rel=0.15)
    assert 1e-5 < estimate.lower < 3e-5 < estimate.upper < 9e-5
    assert 1 - found.chance_below(far) == pytest.approx(1e-7, rel=0.15)
    assert found.chance_above(1e3).upper < 1e-9


def test_runs_for_a_threshold_lie_on_its_contour():
    x, pool = design(20, 2), design(3000, 2, 1)

    def f(x):
        return np.sin(4 * x[:, 0]) + x[:, 1] ** 2

    chosen = pool[most_informative(emulator(x, f(x)), pool, 4, threshold=1.2)]
    # At random, the median would be 0.55.
    assert np.median(np.abs(f(chosen) - 1.2)) < 0.2 and np.ptp(chosen, axis=0).max() > 0.3


@slow
def test_a_curves_rare_regime_is_covered_and_its_runs_are_certain():
    def curves(x):
        (a, b, c), t = x.T[:, :, None], np.linspace(0, 1, 40)
        return (1 + a) * t + b * t * t + (a > 0.8) * (t > 0) * 8 / (1 + np.exp(-40 * (t - 0.2 - 0.6 * c)))

    x, new = design(60, 3), design(600, 3, 1)
    lower, upper = (model := emulator(x, curves(x))).predict_distribution(new).interval(0.9)
    assert np.mean(((lower <= curves(new)) & (curves(new) <= upper))[new[:, 0] > 0.8]) > 0.8
    assert model.predict(x, return_std=True)[1].max() < 0.01
    # Every curve starts at the same value.
    found = infer_parameters(model, curves(np.array([[0.3, 0.6, 0.5]])), SQUARE, {"x2": 0.5}, np.full(40, 0.05))
    assert found.parameters["x1"].lower < 0.6 < found.parameters["x1"].upper


@pytest.fixture(scope="module")
def line():
    """Of a + b t, which does not depend on c."""
    X = pl.DataFrame(design(30, 4) * [8, 8, 1, 1] - [4, 4, 0, 0], ["a", "b", "c", "t"])
    return emulator(X, (X["a"] + X["b"] * X["t"]).alias("y"))


PRIORS, TIMES = {"a": stats.norm(0, 1), "b": stats.norm(0, 1), "c": (0, 1)}, np.linspace(0, 1, 8)


@slow
def test_a_linear_simulators_posterior_is_the_closed_form_and_an_idle_parameter_is_named(line):
    y, rows = 0.5 - TIMES + 0.15 * np.random.default_rng(0).normal(size=8), np.c_[np.ones(8), TIMES]
    with pytest.warns(FitWarning, match="leave 'c' undetermined"):
        found = infer_parameters(line, y, PRIORS, {"t": TIMES}, 0.15)
    covariance = np.linalg.inv(np.eye(2) + rows.T @ rows / 0.15**2)
    exact = found.samples["a", "b"].to_numpy()[found.scores[:, -1] < 0]
    np.testing.assert_allclose(exact.mean(axis=0), covariance @ rows.T @ y / 0.15**2, atol=0.03)
    np.testing.assert_allclose(np.cov(exact.T), covariance, rtol=0.25)
    assert found.parameters["b"].lower < -1 < found.parameters["b"].upper and len(found.cautions) == 1


@slow
def test_a_wrong_simulator_and_a_wide_prior_are_named(line):
    with warnings.catch_warnings(action="ignore"):
        found = infer_parameters(
            line, pl.DataFrame({"y": np.sin(6 * TIMES), "t": TIMES}), PRIORS | {"c": (0, 2)}, None, 0.02
        )
    assert "prior of 'c' reaches beyond the runs" in found.cautions[0] and "No parameters explain" in found.cautions[1]


@pytest.mark.parametrize(
    ("observed", "priors", "given", "message"),
    [
        ({"z": [1.0], "t": [0.0]}, PRIORS, None, "measurements lack 'y'"),
        ([1.0], PRIORS, None, "'t' needs a prior"),
        ([1.0, 2.0], PRIORS, {"t": [0, 0.5, 1]}, "2 rows of measurements, but 3"),
        (np.ones((2, 3)), PRIORS, {"t": 0}, "must have 1 column"),
        ([1.0], {"aa": (0, 1)}, None, "Did you mean 'a'"),
        ([1.0], PRIORS | {"c": (1, 0)}, {"t": 0}, "cannot be drawn"),
        ([np.nan], PRIORS, {"t": 0}, "from 1 to"),
    ],
)
def test_wrong_measurements_are_refused(line, observed, priors, given, message):
    with pytest.raises(InputError, match=message):
        infer_parameters(line, observed, priors, given)


@slow
def test_the_commands_take_failed_runs_and_infer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, bounds = design(60, 2), ("--bound", "a=0:1", "--bound", "b=0:1")
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": [*map(str, solver(x))]}).write_csv("runs.csv")
    assert (
        "that failed" in run("fit", "runs.csv", "--target", "y", "--likelihood", "noise_free", "--out", "m.gp").stderr
    )
    assert "failure_probability" in run("predict", "m.gp", "runs.csv").stdout
    assert (
        json.loads(run("sensitivity", "m.gp", *bounds, "--json").stdout)["output"]["chance_of_failure"]["value"] > 0.02
    )
    run("suggest", "runs.csv", "--target", "y", *bounds, "--threshold", 0.5, "-n", 2, "--out", "next.csv")
    assert rmse(pl.read_csv("next.csv")["y_mean"].to_numpy(), 0.5) < 0.05
    pl.DataFrame({"b": [0.1, 0.5], "y": np.tanh([0.4, 0.8])}).write_csv("seen.csv")
    run("infer", "m.gp", "seen.csv", *bounds[:2], "--noise-std", 0.01, "--out", "s.csv", "--report", "r.html")
    assert pl.read_csv("s.csv")["a"].median() == pytest.approx(0.3, abs=0.01)
    assert "beside the measurements" in (tmp_path / "r.html").read_text(encoding="utf-8")
