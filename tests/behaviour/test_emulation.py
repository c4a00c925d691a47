"""Exact runs, jumps, fidelities, curves and covariances."""

import pickle

import numpy as np
import onnxruntime
import polars as pl
import pytest
import simulators
from commanding import run
from samples import base
from scipy import stats
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import stratagp
from stratagp import DeepGPRegressor, ExactGPRegressor, InputError
from stratagp.likelihoods.emulated import Curves

NEW = np.random.default_rng(0).random((1000, 3))


def design(count, width, seed=0):
    return qmc.LatinHypercube(width, rng=seed).random(count)


def exact(x, y, **extras):
    return DeepGPRegressor(likelihood="noise_free").fit(x, y, **extras)


def coverage(model, x, y):
    lower, upper = model.predict_distribution(x).interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


def relative_error(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2)) / y.std()


def slanted_jump(x):
    """The two sides' values overlap, so no gap in y gives the jump away."""
    return np.sin(3 * x[:, 0]) + 2 * x[:, 1] + 0.8 * (x[:, 0] + 0.5 * x[:, 1] > 0.8)


@pytest.fixture(scope="module")
def jumping():
    return exact(x := design(60, 2), slanted_jump(x))


def test_the_mean_and_every_draw_pass_through_the_runs(jumping):
    x = design(60, 2)
    mean, std = jumping.predict(x, return_std=True)
    assert np.abs(mean - slanted_jump(x)).max() < 2e-3 and std.max() < 5e-3
    assert np.abs(jumping.sample_functions(20)(x) - slanted_jump(x)).max() < 0.02


def test_a_jump_stays_sharp_and_is_covered(jumping):
    x = NEW[:, :2]
    is_clear = np.abs(x[:, 0] + 0.5 * x[:, 1] - 0.8) > 0.1
    assert relative_error(jumping, x[is_clear], slanted_jump(x[is_clear])) < 0.03
    assert coverage(jumping, x, slanted_jump(x)) > 0.83
    assert np.median(np.diff(jumping.predict_distribution(x).interval(0.9), axis=0)) < 0.1


def test_the_next_runs_are_sought_beside_the_jump(jumping):
    x = NEW[:300, :2][stratagp.most_informative(jumping, NEW[:300, :2], 4)]
    assert np.abs(x[:, 0] + 0.5 * x[:, 1] - 0.8).max() < 0.1


def test_draws_follow_the_predictions_and_do_not_depend_on_their_number(jumping):
    x = NEW[:30, :2]
    draws, (mean, std) = jumping.sample_functions(2000)(x), jumping.predict(x, return_std=True)
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 0.15 * std + 1e-3)
    assert np.median(draws.std(axis=0) / std) == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(jumping.sample_functions(3)(x), draws[:3], atol=1e-6)


def test_an_emulator_is_saved_updated_and_reported(jumping, tmp_path):
    jumping.save(tmp_path / "m.gp")
    x = NEW[:20, :2]
    for copy in (stratagp.load(tmp_path / "m.gp"), pickle.loads(pickle.dumps(jumping))):
        np.testing.assert_array_equal(copy.predict(x, return_std=True), jumping.predict(x, return_std=True))
    both = np.vstack([design(60, 2), x])
    np.testing.assert_allclose(copy.partial_fit(x, slanted_jump(x)).predict(both), slanted_jump(both), atol=3e-3)
    stratagp.reports.write_report(stratagp.reports.assess(copy, both, slanted_jump(both)), tmp_path / "r.html")
    assert "cross-validated error" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("n_runs", [2, 5, 40])
def test_even_noise_a_constant_and_categories_are_passed_through(n_runs):
    X = pl.DataFrame({"x": design(n_runs, 1)[:, 0], "kind": np.resize(["a", "b"], n_runs)})
    y = np.c_[np.random.default_rng(0).normal(size=n_runs), np.full(n_runs, 3.0)]
    np.testing.assert_allclose(exact(pl.concat([X, X[:1]]), np.vstack([y, y[:1]])).predict(X), y, atol=5e-3)


@pytest.mark.parametrize(
    ("arguments", "extras", "message"),
    [
        ({}, {}, "Rows 1 and 3 .* same inputs and different results"),
        ({"n_layers": 3, "kernel": "rbf"}, {}, "cannot take n_layers.* kernel"),
        ({}, {"noise_std": 0.1}, "cannot take noise_std"),
        ({}, {"fidelity": ["coarse", "fine", "fine"]}, "must be a number"),
    ],
)
def test_what_an_emulator_cannot_take_is_named(arguments, extras, message):
    with pytest.raises(InputError, match=message):
        DeepGPRegressor(likelihood="noise_free", **arguments).fit([[0.0], [1.0], [0.0]], [1.0, 2.0, 3.0], **extras)


@pytest.mark.parametrize("likelihood", ["auto", "noise_free"])
@pytest.mark.parametrize("is_nested", [True, False])
def test_cheap_runs_help(likelihood, is_nested):
    cheap = design(40, 4)
    costly, new = cheap[:8] if is_nested else design(8, 4, 1), np.random.default_rng(0).random((500, 4))
    x, y = np.vstack([cheap, costly]), np.r_[simulators.cheap_park(cheap), simulators.park(costly)]
    model = DeepGPRegressor(likelihood=likelihood).fit(x, y, fidelity=["low"] * 40 + ["High"] * 8)
    alone = exact(costly, y[40:])
    truth = simulators.park(new)
    assert relative_error(model, new, truth) < 0.5 * relative_error(alone, new, truth)
    # Eight costly runs fix the error bars only roughly, and all new rows share the one draw of the design.
    assert coverage(model, new, truth) > 0.75
    assert model.predict(new, return_std=True)[1].mean() < 3.5 * relative_error(model, new, truth) * truth.std()
    assert model.sample_functions(200)(new[:50]).std() == pytest.approx(simulators.park(new[:50]).std(), rel=0.1)
    if likelihood == "noise_free":
        assert model.predict(costly, return_std=True)[1].max() < 0.01 * y.std()


@pytest.mark.slow
def test_the_commands_take_a_fidelity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, mesh = design(40, 1)[:, 0], np.repeat([1, 2], [30, 10])
    frame = pl.DataFrame({"x": x, "mesh": mesh, "y": mesh * np.sin(20 * x)})
    frame.write_csv("t.csv")
    pl.DataFrame({"x": [0.5], "mesh": [2], "y": [2 * np.sin(10)]}).write_csv("new.csv")
    run("fit", "t.csv", "--target", "y", "--fidelity", "mesh", "--likelihood", "noise_free", "--out", "m.gp")
    assert "must be updated with" in run("update", "m.gp", "new.csv", "--out", "n.gp", code=2).stderr
    run("update", "m.gp", "new.csv", "--fidelity", "mesh", "--out", "n.gp")
    np.testing.assert_allclose(stratagp.load("n.gp").predict({"x": x}), 2 * np.sin(20 * x), atol=0.05)
    assert "as a run of the highest fidelity" in run("evaluate", "m.gp", "t.csv").stderr
    assert "Winner: all fidelities" in run("compare", "t.csv", "--target", "y", "--fidelity", "mesh").stdout


def neighbour_correlation(errors):
    errors = errors.reshape(-1, errors.shape[-1])
    return np.mean([np.corrcoef(pair)[0, 1] for pair in zip(errors.T[5:-1], errors.T[6:], strict=True)])


@pytest.mark.parametrize("noise", [0, 0.02])
def test_samples_are_whole_curves(noise):
    generator, x = np.random.default_rng(0), design(50, 3)
    y, truth = (generator.normal(simulators.ringing(rows, 60), noise) for rows in (x, NEW[:300]))
    model = DeepGPRegressor().fit(x, y)
    predicted = model.predict_distribution(NEW[:300])
    real, drawn = truth - predicted.mean, predicted.sample(5) - predicted.mean
    assert neighbour_correlation(drawn) == pytest.approx(neighbour_correlation(real), abs=0.1)
    assert real.std() < 0.15 * truth.std(axis=0).mean() + noise
    assert 0.83 < coverage(model, NEW[:300], truth) < 0.98
    assert model.sample_functions(2)(NEW[:4]).shape == (2, 4, 60)
    with pytest.warns(stratagp.DataWarning, match="empty cell"):
        assert np.isfinite(model.predict_distribution([[np.nan, 0.5, 0.5]]).log_prob(truth[:1]))


def test_a_curves_density_and_chance_are_those_of_its_normal():
    generator = np.random.default_rng(0)
    likelihood = Curves(np.array([0.1, 0.2]), generator.normal(size=(2, 4)), np.full(4, 0.3))
    mean, variance = generator.normal(size=(1, 2, 1)), np.array([[[1.0], [0.5]]])
    mixture, y = likelihood.predict(mean, variance, np.zeros((1, 4))), generator.normal(size=(1, 4))
    covariance = likelihood.basis.T * [1.1, 0.7] @ likelihood.basis + 0.3 * np.eye(4)
    normal = stats.multivariate_normal(mean[0, :, 0] @ likelihood.basis, covariance)
    assert mixture.log_prob(y)[0] == pytest.approx(normal.logpdf(y[0]))
    assert mixture.chance_between(np.full(4, -np.inf), np.ones(4))[0] == pytest.approx(normal.cdf(np.ones(4)), abs=0.03)
    np.testing.assert_allclose(np.cov(mixture.sample(40_000, generator)[:, 0].T), covariance, atol=0.06)


def test_an_exact_gps_covariance_is_scikit_learns():
    (x, y), new = base(40), base(6, seed=1)[0]
    model = ExactGPRegressor(kernel="rbf", max_steps=20).fit(x, y)
    kernel, noise, encode = model.model_.kernel, model.model_.likelihood.noise(0)[0], model.fitted_.inputs.transform
    theirs = kernel.variance.value.item() * kernels.RBF(kernel.lengthscale.value) + kernels.WhiteKernel(noise)
    oracle = GaussianProcessRegressor(theirs, optimizer=None, normalize_y=True).fit(encode(x), y)
    both = model.predict(new, return_cov=True), oracle.predict(encode(new), return_cov=True)
    for ours, expected in zip(*both, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-7)


@pytest.mark.slow
def test_a_deep_gps_covariance_is_that_of_its_draws():
    model = DeepGPRegressor(n_inducing=16, max_steps=100).fit(*base(30))
    x = np.array([[0, 0], [0.3, 0], [1.5, -1]])
    covariance, drawn = model.predict(x, return_cov=True)[1], np.cov(model.sample_functions(3000)(x).T)
    np.testing.assert_allclose(np.triu(covariance, 1), np.triu(drawn, 1), atol=0.08 * drawn.max())


@pytest.mark.parametrize("name", ["base_model", "jumping"])
def test_near_rows_share_the_functions_variance_but_not_the_noise(name, request):
    model, x = request.getfixturevalue(name), np.array([[0.1, 0.1], [0.1, 0.1], [0.9, 0.9]])
    (mean, covariance), latent = model.predict(x, return_cov=True), model.predict_distribution(x, latent=True)
    np.testing.assert_allclose([mean, np.sqrt(np.diag(covariance))], model.predict(x, return_std=True))
    assert covariance[0, 1] == pytest.approx(latent.std[0] ** 2, rel=0.05)
    assert abs(covariance[0, 2]) < 0.6 * np.prod(latent.std[1:])
    assert np.linalg.eigvalsh(covariance).min() > -1e-12


@pytest.mark.slow
def test_the_default_finds_a_cliff(tmp_path):
    x, truth = design(120, 3), simulators.snap_through(NEW)
    model = DeepGPRegressor().fit(x, simulators.snap_through(x))
    assert np.median(np.abs(model.predict(NEW) - truth)) < 0.01 * truth.std()
    assert relative_error(model, NEW, truth) < 0.25 and coverage(model, NEW, truth) > 0.8
    model.export(tmp_path / "m.onnx")
    columns = {f"x{index}": column.copy() for index, column in enumerate(NEW[:200].T)}
    mean, std = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["mean", "std"], columns)
    assert np.all(np.abs(mean - model.predict(NEW[:200])) < 0.01 * std)
    assert model.partial_fit(NEW[:40], truth[:40]).score(NEW, truth) > 0.93


def test_four_costly_runs_of_forresters_function_are_enough():
    def costly(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    x, few = np.linspace(0, 1, 11), np.array([0, 0.4, 0.6, 1])
    model = exact(np.r_[x, few][:, None], np.r_[costly(x) / 2 + 10 * x - 10, costly(few)], fidelity=[0] * 11 + [1] * 4)
    assert relative_error(model, NEW[:, :1], costly(NEW[:, 0])) < 0.1
