"""A program that uses the names, arguments, flags and output columns that the manual of 0.4.0 adds.

It must pass unchanged on every later version, so it checks what each result means and not its exact value.
"""

import json
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import openpyxl
import polars as pl
import pytest
from commanding import launch
from matplotlib.figure import Figure
from scipy import sparse
from serving import Client, serving
from sklearn.feature_selection import SelectFromModel
from test_documented_names import FRAME, KEY, LABELS, X, Y, added_columns, command, finite, folder  # noqa: F401

import stratagp
from stratagp import DeepGPClassifier, DeepGPRegressor, kernels, layers, likelihoods, models, objectives, reports

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::stratagp.FitWarning", "ignore::stratagp.DataWarning"),
]

# Only `a` matters to these targets. A third of the rows are "bad", and the two classes overlap.
LINE = 2 * X[:, 0] + 0.1 * np.cos(99 * X[:, 0])
RISK = X[:, 0] + np.cos(99 * X[:, 1])
GRADES = np.where(RISK.argsort().argsort() >= 20, "bad", "good")


@cache
def regressor():
    return DeepGPRegressor(effort="quick", device="cpu").fit(FRAME, pl.Series("y", LINE))


@cache
def classifier():
    return DeepGPClassifier(effort="quick", device="auto").fit(FRAME, pl.Series("grade", GRADES))


def test_effort_and_device():
    for effort in ("normal", "best"):
        assert DeepGPRegressor(effort=effort, max_steps=10).fit(FRAME, LINE).score(FRAME, LINE) > 0.5
    with pytest.raises(stratagp.InputError, match="GPU") if jax.default_backend() == "cpu" else nullcontext():
        assert DeepGPRegressor(device="gpu", max_steps=10).fit(FRAME, LINE).score(FRAME, LINE) > 0.5


def test_text_lists_of_dicts_and_sparse_matrices():
    words = np.random.default_rng(0).choice(["late", "broken", "fine", "quick", "cheap"], (60, 2))
    rows, is_broken = [{"review": " ".join(row)} for row in words], (words == "broken").any(axis=1)
    new = [{"review": "BROKEN, and late"}, {"review": "quick and cheap"}]
    stars = DeepGPRegressor(effort="quick", text=["review"]).fit(rows, 4 - 2 * is_broken + 0.1 * np.cos(np.arange(60)))
    assert stars.predict(new)[0] < stars.predict(new)[1] - 0.5
    assert DeepGPClassifier(effort="quick", text=["review"]).fit(rows, is_broken).predict(new).tolist() == [True, False]
    model = DeepGPRegressor(effort="quick", max_steps=10).fit(sparse.csr_array(X), LINE)
    np.testing.assert_allclose(model.predict(sparse.csr_array(X)), model.predict(X))


def test_functions_explanations_and_exports():
    model, row = regressor(), {"a": 0.3, "b": 0.5}
    function, of_a = model.as_function(), model.as_function(fixed={"b": 0.5})
    assert (tuple(function.inputs), tuple(of_a.inputs)) == (("a", "b"), ("a",))
    mean, std = np.ravel(model.predict(row, return_std=True))
    assert [function(x=[0.3, 0.5]), of_a([0.3]), function.std(x=[0.3, 0.5])] == pytest.approx([mean, mean, std], 1e-4)
    slope = function.jacobian(x=[0.3, 0.5])[0]
    assert slope == pytest.approx((of_a([0.30001]) - of_a([0.29999])) / 2e-5, rel=0.05)

    parts = model.explain(FRAME[:3], as_frame=True)
    assert parts.columns == ["a", "b", "average"]
    np.testing.assert_allclose(parts.sum_horizontal(), model.predict(FRAME[:3]), atol=0.01)
    assert model.feature_importances_.argmax() == 0
    assert SelectFromModel(model, prefit=True).get_support().tolist() == [True, False]

    model.export("m.onnx", slopes=True)
    session = onnxruntime.InferenceSession("m.onnx")
    in_range, slopes = session.run(["in_range", "slopes"], {"a": np.array([0.3, 50]), "b": np.array([0.5, 0.5])})
    assert in_range.tolist() == [True, False] and slopes[0, 0] == pytest.approx(slope, rel=0.2)
    assert json.loads(session.get_modelmeta().custom_metadata_map["ranges"])["a"][1] == pytest.approx(2, abs=0.1)


def test_the_other_regressors_have_the_new_methods():
    exact = stratagp.ExactGPRegressor(max_steps=20).fit(FRAME, LINE)
    assert exact.as_function()(X[0]) == pytest.approx(exact.predict(FRAME[:1])[0])
    assert exact.explain(FRAME[:1], as_frame=True).columns[-1] == "average" and exact.feature_importances_.argmax() == 0
    for kind in (stratagp.SparseGPRegressor, stratagp.AutoregressiveGPRegressor):
        assert {"as_function", "feature_importances_"} <= {*dir(kind)}


def test_decisions_about_a_rare_class():
    model, costs = classifier(), {"bad": 10}
    chances = model.predict_proba(FRAME)[:, 0]
    np.testing.assert_array_equal(model.predict(FRAME, costs=costs) == "bad", chances > 1 / 11)
    assert model.predict_set(FRAME, level=0.9, per_class=True)[GRADES == "bad", 0].mean() > 0.6
    parts = model.explain(FRAME[:3], as_frame=True)
    np.testing.assert_allclose(parts.sum_horizontal(), chances[:3], atol=0.01)
    assert model.feature_importances_.argmax() == 0

    assessment = reports.assess(model, FRAME, GRADES, costs=costs)
    assert assessment.scores()["mean_cost"] <= assessment.scores()["constant_cost"] == pytest.approx(2 / 3)
    for plot, options in (
        (reports.plot_costs, {"label": "bad"}),
        (reports.plot_reliability, {"label": "good"}),
        (reports.plot_precision_recall, {}),
    ):
        ax = Figure().subplots()
        assert plot(assessment=assessment, ax=ax, **options) is ax and ax.lines


def test_a_recipe_and_its_window():
    space, limits = {"oven": (100, 200), "wet": (0, 1)}, {"cost": (None, 17)}
    optimizer = stratagp.Optimizer(space, {"gloss": "maximize"}, limits=limits, tolerances={"oven": 2})
    points = [{"oven": 150 + 25 * a, "wet": 0.5 + b / 4} for a, b in X]
    results = [{"gloss": 9 - a**2, "cost": 15 + 2.5 * a + 0.1 * np.cos(99 * b)} for a, b in X]
    optimizer.tell(points, results)
    (recipe, expected), window = optimizer.recommend(fixed={"wet": 0.5}), optimizer.window(0.9, fixed={"wet": 0.5})
    assert window["oven"][0] < recipe["oven"] < window["oven"][1] < 175 and expected["gloss"] > 8
    assert optimizer.window(level=0.5)["oven"][1] > 160
    reports.write_study(optimizer, "study.html", run_names=[f"panel {run}" for run in range(30)])
    assert "panel " in Path("study.html").read_text(encoding="utf-8")


def test_a_simulator_with_correlated_inputs_and_named_noise():
    model = DeepGPRegressor(likelihood="noise_free").fit(FRAME, FRAME.select(y=pl.col("a") - pl.col("b")))
    found = stratagp.infer_parameters(model, [0.5], dict.fromkeys("ab", (-1, 1)), noise_std={"y": 0.05})
    # Only the difference is measured, so the samples of a and b are correlated, and their difference varies little.
    output = stratagp.sensitivity(model, found.samples)
    assert [*output.first] == ["a, b"] and output.std < found.samples["a"].std()


class Shift(layers.MeanFunction):
    def __call__(self, x):
        return x + 1


class Laplace(likelihoods.ScalarLikelihood):
    scale: kernels.Positive

    def log_prob(self, y, f):
        return -jnp.abs(y - f) / self.scale.value - jnp.log(2 * self.scale.value)


class Rate(likelihoods.ScalarLikelihood):
    support, is_discrete = (0, np.inf), True

    def log_prob(self, y, f):
        return jax.scipy.stats.poisson.logpmf(y, jnp.exp(f))


class Coin(likelihoods.ClassLikelihood):
    def expected_log_prob(self, mean, variance, batch, key):
        return jax.nn.log_sigmoid((2 * batch.y - 1) * mean)

    def probabilities(self, mean, variance):
        return np.full((len(mean), 2), 0.5)


def test_a_model_built_from_layers():
    hidden = layers.GPLayer(kernels.RBF(), X[:4], layers.FullPosterior.start(4, 2, scale=1e-5), Shift(), jitter=1e-5)
    last = layers.GPLayer(kernels.RBF(), X[:4], layers.FullPosterior.start(4, 1), jitter=1e-5)
    model, data = models.DeepGP(Laplace(kernels.Positive(0.3)), hidden=(hidden,), last=last), objectives.Batch.of(X, Y)

    @jax.jit
    def look(key):
        batch = data.minibatch(n_rows=10, key=key)
        draws = model.sample_layers(x=X[:4], key=key), model.prior().sample_layers(X[:4], key)
        bound = objectives.elbo(model, batch, key).total(batch)
        return bound, *draws, hidden.prior().sample(x=X[:4], key=key), model.layers[0].inducing_distribution()

    bound, posterior, prior, one_prior, (u_mean, u_covariance) = look(KEY)
    assert finite(bound) and [draw.shape for draw in posterior] == [(4, 2), (4, 1)]
    # At its inducing inputs, the hidden layer's posterior is close to its mean function, and its prior is not.
    assert abs(posterior[0] - X[:4] - 1).max() < 0.1 < min(abs(own - X[:4] - 1).max() for own in (prior[0], one_prior))
    assert (u_mean.shape, u_covariance.shape) == ((4, 2), (2, 4, 4))
    assert data.sample(10).weight.sum() == pytest.approx(30) and data.subset(10).weight.sum() == pytest.approx(10)

    history = stratagp.training.History([-2.0, -1.0])
    estimator = stratagp.as_estimator(model=model, X=FRAME, y=Y + 100, standardised=True, history=history)
    estimator.save("m.gp")
    assert stratagp.load("m.gp").predict(FRAME[:1]) == pytest.approx(Y.mean() + 100, abs=0.1)
    counts = stratagp.as_estimator(models.DeepGP(Rate(), hidden=(), last=last), FRAME, np.arange(30))
    drawn = counts.predict_distribution(FRAME[:1]).sample(20)
    np.testing.assert_array_equal(drawn, abs(drawn.round()))
    coin = stratagp.as_estimator(models.DeepGP(Coin(), hidden=(), last=last), FRAME, LABELS)
    np.testing.assert_allclose(coin.predict_proba(FRAME[:1]), 0.5)


def test_the_api():
    rows = FRAME[:2].to_dicts()
    with serving(stratagp.server.create_app(model=classifier(), token="secret", hosts=["127.0.0.1"])) as client:
        assert "error" in client.answer("/predict", 401, rows=rows)
        client.headers["Authorization"] = "Bearer secret"
        options = {"set": 0.9, "per_class": True, "cost": {"bad": 1e6}, "explain": True}
        first = client.answer("/predict", rows=rows, **options)["rows"][0]
        assert first["grade_predicted"] == first["grade_explained"] == "bad" and "grade_set_bad" in first

    regressor().save("m.gp")
    with launch("serve", "m.gp", "--host", "127.0.0.1", "--port", 0) as server:
        try:
            with Client(int(server.stdout.readline().strip("/\n").rpartition(":")[2])) as client:
                options = {"level": 0.9, "spec": {"y": [-99, None]}, "novelty": True}
                first = client.answer("/predict", rows=rows, **options)["rows"][0]
                refusal = client.answer("/predict", 422, rows=[rows[0], {"a": "warm", "b": 0}])
                assert client.get("/health").json() == {"status": "ok"} and "<html" in client.get("/").text
                assert "/predict" in client.get("/openapi.json").json()["paths"]
        finally:
            server.terminate()
    assert first["y_lower"] < first["y_mean"] == pytest.approx(regressor().predict(rows[0])[0])
    assert first["spec_probability"] > 0.99 and 0 <= first["novelty"] <= 1
    assert (refusal["row"], refusal["column"]) == (2, "a")


def test_the_commands():
    classifier().save("c.gp")
    FRAME.with_columns(grade=GRADES).write_csv("g.csv")
    command("predict c.gp g.csv --cost bad=1e6 --per-class --explain --out p.csv")
    predicted = pl.read_csv("p.csv")
    assert {*predicted["grade_predicted"], *predicted["grade_explained"]} == {"bad"} and "grade_set_bad" in predicted
    assert json.loads(command("evaluate c.gp g.csv --cost bad=1e6 --json"))["mean_cost"] == pytest.approx(2 / 3)
    command("report c.gp g.csv --cost bad=10 --out r.html")
    assert "cost" in Path("r.html").read_text(encoding="utf-8")

    regressor().save("m.gp")
    Path("new.csv").write_text("a,b\n0.1,0.2\nunknown,0.3\n0.5,0.6\n")
    command("predict m.gp new.csv --skip-bad-rows --out p.xlsx")
    header, *cells = openpyxl.load_workbook("p.xlsx").active.values
    good, bad, _ = (dict(zip(header, row, strict=True)) for row in cells)
    assert finite(good["y_mean"]) and not good["skip_reason"] and bad["y_mean"] is None and bad["skip_reason"]
    command("export m.gp --slopes --out m.onnx")
    assert "slopes" in [output.name for output in onnxruntime.InferenceSession("m.onnx").get_outputs()]

    FRAME.with_columns(y=LINE, note=np.char.add(GRADES, np.resize([" batch", " lot"], 30))).write_csv("n.csv")
    flags = "--target y --effort quick --device cpu --text note --max-steps 10"
    command(f"fit n.csv {flags} --out m.gp")
    assert stratagp.load("m.gp").get_params().items() >= {"effort": "quick", "device": "cpu"}.items()
    assert list(stratagp.load("m.gp").text) == ["note"]
    assert json.loads(command(f"compare n.csv {flags} --folds 2 --json"))["baseline_verdict"]

    study = "--target y --goal maximize --limit z=:1 --bound a=-2:2 --bound b=-2:2 --drop kind --drop w --count 1"
    command(f"suggest t.csv {study} --tolerance a=0.1 --save study.gp")
    command("predict study.gp t.csv --out p.csv")
    assert {"y_mean", "z_mean", "spec_probability"} <= {*added_columns("p.csv")}
    assert stratagp.load("study.gp").predict(FRAME).shape == (30, 2)
