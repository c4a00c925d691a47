"""A program that uses every name, argument, flag and output column in the manual of release 0.1.

It must pass unchanged on the release and on every later version, so add to it and change nothing. Other tests
judge the results: here the tables are tiny and the fits short.
"""

import gzip
import json
import os
import socket
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import openpyxl
import optax
import pandas as pd
import polars as pl
import pytest
from commanding import run
from matplotlib.figure import Figure
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import stratagp
from stratagp import datasets, kernels, layers, likelihoods, models, objectives, reports, training

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::stratagp.FitWarning")]

X = np.random.default_rng(0).uniform(-2, 2, (30, 2))
Y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * np.cos(99 * X[:, 0])
LABELS = np.where(Y > 0, "up", "down")
FRAME = pl.DataFrame({"a": X[:, 0], "b": X[:, 1]})
PAIR = pl.DataFrame({"y": Y, "z": Y**2})
TINY = {"n_layers": 1, "n_inducing": 4, "max_steps": 20}
KEY = np.zeros(2, np.uint32)


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with chdir(tmp_path):
        FRAME.with_columns(*PAIR, kind=LABELS, w=1.0).write_csv("t.csv")
        yield


def finite(*arrays):
    return all(np.isfinite(array).all() for array in arrays)


def command(line, code=0):
    return run(*line.split(), code=code).stdout


def test_a_regressor():
    assert stratagp.use_cpus() >= 1
    assert stratagp.use_cache() == Path(os.environ["STRATAGP_CACHE_DIR"], "compiled")
    model = stratagp.DeepGPRegressor(
        n_layers=2, hidden_width=2, n_inducing=4, kernel="auto", ard=True, likelihood="auto", covariance="shared",
        inference="dsvi", latent_dim=0, image_shape=None, memory=20, recipe="tuned", max_steps=20,
        early_stopping=False, batch_size=64, learning_rate=0.02, dtype="float64", random_state=0, verbose=False,
    )  # fmt: skip
    assert model.fit(X=FRAME, y=PAIR["y"], sample_weight=np.ones(30), noise_std=0.1, checkpoint="run") is model
    assert isinstance(model.model_, models.DeepGP)
    assert isinstance(model.history_, training.History)
    assert (model.converged_, model.n_iter_, model.n_inducing_, model.n_features_in_) == (False, 20, 4, 2)
    assert [*model.target_names_, *model.feature_names_in_, *model.logged_] == ["y", "a", "b"]
    mean, std = model.predict(X=FRAME, return_std=True)
    predicted = model.predict_distribution(X=FRAME, latent=False, noise_std=None)
    assert isinstance(predicted, models.PredictiveDistribution)
    np.testing.assert_allclose([predicted.mean, predicted.std, *predicted.mean_and_std()], [mean, std] * 2)
    np.testing.assert_allclose(predicted.interval(level=0.9), predicted.quantile(q=[0.05, 0.95]))
    assert np.shape([predicted.cdf(y=Y), predicted.cdf(200), predicted.crps(y=Y), predicted.log_prob(y=Y)]) == (4, 30)
    assert predicted.sample(n=3, random_state=0).shape == (3, 30)
    np.testing.assert_allclose(np.hstack([block.mean - mean[rows] for rows, block in predicted.blocks()]), 0)
    assert np.all(
        model.predict_distribution(FRAME, latent=True).std < model.predict_distribution(FRAME, noise_std=2).std
    )
    assert np.shape(model.predict_gradients(X=FRAME)) == (2, 30, 2)
    assert sorted(model.input_importance(X=FRAME)) == ["a", "b"]
    functions = model.sample_functions(n=3, random_state=0)
    assert functions(FRAME).shape == (3, 30)
    slopes = jax.grad(lambda x: functions(x).sum())(jnp.asarray(X))
    np.testing.assert_allclose(slopes, functions.gradients(FRAME).sum(axis=0), atol=1e-3)
    assert len(set(stratagp.most_informative(model, FRAME, 3))) == 3
    model.save(path="m.gp")
    loaded = stratagp.load(path="m.gp")
    np.testing.assert_allclose(loaded.predict(pd.DataFrame(X, columns=["a", "b"])), mean)
    assert loaded.partial_fit(X=FRAME, y=PAIR["y"]).score(FRAME, Y) != model.score(FRAME, Y)
    model.fit(FRAME, PAIR["y"], noise_std=0.1, checkpoint=stratagp.Checkpoint("run", resume=True))
    np.testing.assert_allclose(model.predict(FRAME), mean)
    check_reports(
        model, Y, {"rmse", "coverage_90"}, reports.plot_predictions, reports.plot_calibration, reports.plot_residuals
    )


def check_reports(model, y, scores, *plots):
    assessment = reports.assess(model, FRAME, y)
    assert set(assessment.scores()) >= {"n_rows", "log_likelihood", *scores}
    effect, layer = partial(reports.plot_effect, column="a"), partial(reports.plot_layer, index=0)
    for plot in (*plots, reports.plot_importance, reports.plot_training, effect, layer):
        ax = Figure().subplots()
        assert plot(assessment, ax=ax) is ax
    reports.write_report(assessment, "report.html")
    assert "<html" in Path("report.html").read_text()


def test_a_classifier():
    model = stratagp.DeepGPClassifier(**TINY).fit(FRAME, LABELS)
    probabilities = model.predict_proba(X=FRAME)
    assert list(model.classes_[probabilities.argmax(axis=1)]) == list(model.predict(FRAME))
    assert model.sample_functions(2)(FRAME).shape == (2, 30, 2)
    check_reports(model, LABELS, {"accuracy", "ece"}, reports.plot_reliability, reports.plot_confusion)
    assert model.partial_fit(FRAME, LABELS).score(FRAME, LABELS) > 0.5


@pytest.mark.parametrize(
    "arguments",
    [
        {"likelihood": "student_t", "latent_dim": 1, "kernel": "matern12"},
        {"likelihood": "poisson", "kernel": "rbf", "covariance": "full", "dtype": "float32"},
        {"likelihood": "negative_binomial", "memory": 0},
        {"likelihood": "heteroscedastic", "kernel": kernels.Matern32()},
        {"inference": "aep", "recipe": "published"},
    ],
)
def test_the_choices_of_a_deep_model(arguments):
    model = stratagp.DeepGPRegressor(**TINY | arguments).fit(X, np.round(np.exp(Y)))
    assert finite(model.predict(X))


def test_images():
    images = np.tile(X, 8).reshape(30, 4, 4)
    assert stratagp.DeepGPClassifier(image_shape=(4, 4), **TINY).fit(images, LABELS).predict(images).shape == (30,)
    patches = kernels.Patches(image_shape=(4, 4), size=(2, 2), stride=2)
    gp = layers.GPLayer(kernels.RBF(5.0), np.eye(4), layers.SharedPosterior.start(4, 8))
    assert (patches.grid, layers.ConvolutionalLayer(gp, patches).noise_width) == ((2, 2), 32)
    kernel = kernels.Convolutional(kernels.RBF(5.0), patches, position=kernels.RBF(8.0))
    assert kernel.diagonal(np.ones((2, 16))).shape == (2,)
    assert models.build_deep_gp(np.tile(X, 8), likelihoods.Gaussian(), image_shape=(4, 4), n_inducing=4).hidden == ()


def test_several_targets():
    model = stratagp.AutoregressiveGPRegressor(order=["z", "y"], log_targets=False, n_inducing=4, max_steps=20)
    mean, std = model.fit(FRAME, PAIR).predict(FRAME, return_std=True, known=PAIR.select("z"))
    assert isinstance(model.model_, models.AutoregressiveGP)
    assert list(model.order_) == ["z", "y"]
    np.testing.assert_allclose([mean[:, 1], std[:, 1]], [PAIR["z"], np.zeros(30)], atol=1e-9)
    predicted = model.predict_distribution(FRAME)
    assert (predicted.sample(2).shape, predicted.log_prob(PAIR).shape) == ((2, 30, 2), (30,))
    batch = objectives.Batch.of(X, PAIR)
    assert (
        jax.eval_shape(partial(objectives.autoregressive_bound, n_copies=2), model.model_, batch, KEY).shared.shape
        == ()
    )


class InverseMultiquadric(kernels.Stationary):
    def correlation(self, r2):
        return (1 + r2) ** -0.5

    def frequency_scales(self, key, count):
        return jnp.abs(jax.random.normal(key, (count,))) * 2**0.5, jnp.ones(count)


class Dot(kernels.Kernel):
    offset: kernels.Positive
    scales: kernels.PerInput
    factor: kernels.Fixed

    def __call__(self, a, b):
        return self.offset.value + self.factor.value * (a * self.scales.value) @ b.T


def test_shallow_models_and_kernels_of_your_own():
    kernel = Dot(kernels.Positive(1.0), kernels.PerInput(1.0), kernels.Fixed(2.0)) + InverseMultiquadric(variance=0.1)
    stratagp.ExactGPRegressor(kernel=kernel, ard=True, max_steps=20).fit(X, Y).save("m.gp")
    assert isinstance(stratagp.load("m.gp").model_, models.ExactGP)
    assert stratagp.load("m.gp").score(X, Y) > 0.5
    assert InverseMultiquadric().random_features(X, jax.random.key(0), 3).shape == (30, 3)
    pipeline = Pipeline([("gp", stratagp.SparseGPRegressor(n_inducing=4, max_steps=20))])
    assert finite(GridSearchCV(pipeline, {"gp__learning_rate": [0.01, 0.1]}, cv=2).fit(X, Y).best_score_)


def test_the_layer_below():
    names = ("RBF", "Matern12", "Matern32", "Matern52", "RationalQuadratic", "Periodic", "Linear", "White")
    rbf, *others = (getattr(kernels, name)(variance=2.0) for name in names)
    for kernel in (
        rbf,
        *others,
        kernels.Sum(rbf, rbf),
        kernels.Product(rbf, rbf),
        kernels.OnColumns(kernel=rbf, start=0, stop=1),
    ):
        np.testing.assert_allclose(np.diag(kernel.among_inducing.gram(a=X)), kernel.diagonal(a=X), rtol=1e-4)
        np.testing.assert_array_equal(kernel.from_inducing(X, X), kernel(X, X))
    for name in ("Gaussian", "Heteroscedastic", "StudentT", "Poisson", "NegativeBinomial", "Bernoulli"):
        assert isinstance(getattr(likelihoods, name)(), likelihoods.Likelihood)
    assert all(isinstance(kind(3), likelihoods.Likelihood) for kind in (likelihoods.RobustMax, likelihoods.Softmax))

    def gp(width, mean=None):
        return layers.GPLayer(rbf, X[:4], layers.FullPosterior.start(4, width), mean)

    narrowing = gp(1, layers.LinearMean(np.ones((2, 1))))
    hidden = (layers.WarpLayer(X), gp(2, layers.IdentityMean()), narrowing, layers.LatentLayer(1, 1, 1))
    by_hand = models.DeepGP(likelihoods.Heteroscedastic(), hidden, layers.Heads((gp(1), gp(1))))
    assert all(isinstance(layer, layers.Layer) for layer in hidden)
    assert isinstance(by_hand, models.Model)
    assert isinstance(by_hand.last, layers.GaussianLayer)

    batch = objectives.Batch.of(X, Y)
    start = models.build_deep_gp(X, likelihoods.Gaussian(), hidden_widths=[2], kernel=kernels.RBF(), n_inducing=4)

    def objective(model, batch, key) -> objectives.Terms:
        per_row, shared = objectives.elbo(model, batch, key)
        return objectives.Terms(per_row=per_row, shared=shared)

    declared: objectives.Objective = objective
    trained, history = training.fit(
        start, batch, declared, optax.adamw(0.03), max_steps=20, checkpoint=training.Checkpoint("run")
    )
    assert finite(history.objective[-1], models.Predictor(trained).distribution(X[:3]).mean)
    summary = objectives.summarise(trained, batch, X[:4])
    assert isinstance(summary, objectives.Summary)
    for bound, model in [
        (partial(objectives.importance_weighted_bound, n_copies=2), by_hand),
        (partial(objectives.ep_energy, n_rows=30), models.MomentMatchedGP.of(trained)),
        (objectives.collapsed_bound, trained),
        (objectives.exact_last_layer_bound, trained),
        (objectives.log_marginal_likelihood, models.ExactGP(likelihoods.Gaussian(), rbf, batch)),
        (objectives.streaming_bound, objectives.ContinuedGP.of(trained, summary)),
    ]:
        with jax.enable_x64():
            terms = jax.eval_shape(bound, model, batch, KEY)
        assert (terms.per_row.shape, terms.shared.dtype) == ((30,), np.float64)
    assert isinstance(
        jax.eval_shape(objectives.with_optimal_signal, trained, batch, noise=np.zeros((1, 1, 2))), models.DeepGP
    )


def test_errors_and_warnings():
    for name in ("InputError", "ModelFileError", "TrainingError", "ClusterError"):
        assert issubclass(getattr(stratagp, name), stratagp.StrataGPError)
    assert issubclass(stratagp.ModelFileError, stratagp.InputError)
    assert issubclass(stratagp.InputError, ValueError)
    assert issubclass(training.Interrupted, KeyboardInterrupt)
    with pytest.raises(stratagp.ModelFileError):
        stratagp.load("t.csv")
    with pytest.raises(stratagp.InputError, match="rank"):
        stratagp.use_cluster(coordinator="127.0.0.1:7700", n_processes=2, rank=2)
    with pytest.warns(stratagp.FitWarning), pytest.warns(stratagp.DataWarning):
        stratagp.DeepGPRegressor(**TINY).fit(X, np.r_[np.nan, Y[1:]])


def test_files_in_place_of_arrays():
    FRAME.with_columns(y=Y, w=1.0, error=0.1, id=np.arange(30)).write_csv("semicolons.csv", separator=";")
    files = stratagp.TableFiles("semicolons.csv", drop=["id"], separator=";")
    model = stratagp.DeepGPRegressor(**TINY).fit(files, "y", sample_weight="w", noise_std="error")
    assert list(model.feature_names_in_) == ["a", "b"]
    FRAME.with_columns(y=Y).write_parquet("t.parquet")
    assert list(model.fit("t.parquet", "y").target_names_) == ["y"]


def test_the_optimizer():
    space = {"heat": (20, 90), "rate": (0.001, 1, "log"), "turns": range(1, 9), "salt": ["NaCl", "KCl"]}
    optimizer = stratagp.Optimizer(space, "maximize", model="exact")
    points = optimizer.ask(n=4, candidates=None)
    assert optimizer.pending == points
    optimizer.tell(points, [1.0, 3.0, 2.0, None])
    assert (optimizer.best, optimizer.pending, len(optimizer.runs)) == ((points[1], 3.0), [], 4)
    assert finite(optimizer.predict_distribution(points[1]).interval(0.9))


def test_the_datasets():
    np.savetxt("yacht.csv", np.ones((308, 7)), delimiter=",", header="a header", comments="")
    for part in ("train", "t10k"):
        for name, shape in (("images-idx3", (2, 28, 28)), ("labels-idx1", (2,))):
            header = np.array([2048 + len(shape), *shape], ">i4").tobytes()
            Path(f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(header + bytes(np.ones(shape, "u1"))))
    for part in ("train", "test"):
        np.savetxt(f"rectangles_im_{part}.amat", np.ones((2, 785)))
    loaded = (
        datasets.uci(name="yacht", split=0, folder="."),
        datasets.mnist(folder="."),
        datasets.rectangles(folder="."),
    )
    for data in (*loaded, datasets.generated_rectangles(2, 2)):
        assert isinstance(data, datasets.Split)
        assert (len(data.X_train), len(data.X_test)) == (len(data.y_train), len(data.y_test))
    assert [len(array) for array in datasets.mountain_car(size=5)] == [25, 25]


def added_columns(path):
    return set(pl.read_csv(path).columns) - set(pl.read_csv("t.csv").columns)


def test_the_commands_on_a_model():
    chain = "--model autoregressive --keep-order --inducing 4 --max-steps 20"
    tiny = "--layers 1 --inducing 4 --max-steps 20"
    fit = f"fit t.csv --target y --drop z --drop kind --weight w --out m.gp {tiny} --memory 20 --task regression"
    command(f"{fit} --checkpoint run --checkpoint-seconds 5 --resume")
    command("update m.gp t.csv --out m2.gp")
    command("predict m2.gp t.csv --level 0.9 --out p.csv")
    assert added_columns("p.csv") == {"y_mean", "y_std", "y_lower", "y_upper"}
    for suffix, read in (
        ("tsv", partial(pl.read_csv, separator="\t")),
        ("parquet", pl.read_parquet),
        ("jsonl", pl.read_ndjson),
    ):
        command(f"predict m2.gp t.csv --out p.{suffix}")
        np.testing.assert_allclose(read(f"p.{suffix}")["y_mean"], pl.read_csv("p.csv")["y_mean"], rtol=1e-4)
    assert set(json.loads(command("evaluate m.gp t.csv --json"))) >= {"n_rows", "log_likelihood", "rmse", "coverage_90"}
    command("report m.gp t.csv --out r.html")
    assert "<html" in Path("r.html").read_text()

    command(f"fit t.csv --target kind --drop y --drop z --out c.gp {tiny} --task classification")
    command("predict c.gp t.csv --out p.csv")
    assert added_columns("p.csv") == {"kind_predicted", "kind_prob_up", "kind_prob_down"}
    assert set(json.loads(command("evaluate c.gp t.csv --json"))) >= {"accuracy", "ece"}

    command(f"fit t.csv --target z --target y --drop kind --out a.gp {chain}")
    assert list(stratagp.load("a.gp").order_) == ["z", "y"]
    assert set(json.loads(command("evaluate a.gp t.csv --json"))["targets"]) == {"y", "z"}
    command("fit t.csv --target nothing --out m.gp", code=2)


@pytest.mark.parametrize(
    ("flags", "kind", "arguments"),
    [
        ("--model exact", "Exact", {}),
        ("--model sparse --inducing 4", "Sparse", {"n_inducing": 4}),
        (
            "--layers 1 --inducing 4 --likelihood student_t --latent-dim 1 --kernel matern12",
            "Deep",
            {"likelihood": "student_t", "latent_dim": 1},
        ),
        ("--layers 1 --inducing 4 --image-shape 2x2", "Deep", {"image_shape": (2, 2)}),
    ],
)
def test_the_flags_that_choose_a_model(flags, kind, arguments):
    command(f"fit t.csv --target y --drop kind --out m.gp --max-steps 20 {flags}")
    model = stratagp.load("m.gp")
    assert type(model).__name__ == f"{kind}GPRegressor"
    assert model.get_params().items() >= arguments.items()


def test_the_flags_for_reading():
    rows = [f"0{1 + row % 9}/02/2020|{row},5|{row % 2}|{-999 if row == 3 else row % 7}|1" for row in range(12)]
    Path("odd.txt").write_text("\n".join(["title", "день|y|code|x|x", "-|kg|-|m|m", *rows, "01/02/2020|3,5"]), "cp1251")
    flags = "--separator | --decimal comma --encoding cp1251 --header --skip-rows 1 --units-row --date-order dmy"
    flags += " --missing -999 --categorical code --ragged pad --repeated-names number"
    shown = command(f"inspect odd.txt --target y {flags}")
    assert all(word in shown for word in ("день", "date", "categor", "x_2"))
    book = openpyxl.Workbook()
    sheet = book.create_sheet("second")
    for row in X.tolist():
        sheet.append(row)
    book.save("book.xlsx")
    assert "number" in command("inspect book.xlsx --sheet second --no-header --target 2")


def test_compare_and_demo():
    line = "compare t.csv --target y --drop kind --drop z --folds 2 --max-rows 20 --max-steps 20 --out best.gp --json"
    scores = command(line)
    assert all(name in json.dumps(json.loads(scores)) for name in ("log_likelihood", "rmse", "coverage_90", "crps"))
    assert finite(stratagp.load("best.gp").predict(pl.read_csv("t.csv")))
    command("demo --out shown --max-steps 1")
    assert {path.suffix for path in Path("shown").iterdir()} >= {".png", ".html"}


def test_suggest():
    bounds = "--bound heat=20:90 --bound rate=0.001:1:log --bound turns=1:8:int --bound salt=NaCl,KCl"
    command(f"suggest --target y --goal maximize {bounds} -n 8 --out next.csv")
    assert pl.read_csv("next.csv")["heat", "rate", "turns", "salt"].height == 8
    FRAME.with_columns(y=pl.Series(["failed", None, *map(str, Y[2:])]), z=1).write_csv("runs.csv")
    line = "suggest runs.csv --target y --drop z --goal minimize --bound a=-2:2 --bound b=-2:2 --acquisition thompson"
    command(f"{line} -n 1 --out next.csv")
    assert added_columns("next.csv") == {"y_mean", "y_std", "y_lower", "y_upper"}
    (FRAME / 2).write_csv("pool.csv")
    FRAME.with_columns(y=(Y > 0).astype(int)).write_csv("runs.csv")
    line = "suggest runs.csv --target y --goal learn --task classification --candidates pool.csv -n 2 --out next.csv"
    command(line)
    assert pl.read_csv("next.csv").height == 2


@pytest.mark.parametrize("flags", ["--processes 1 --rank 0", "--launcher slurm", "--launcher mpi"])
def test_the_flags_of_a_cluster(flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ranks = {"SLURM_PROCID": "0", "SLURM_NTASKS": "1", "SLURM_LOCALID": "0", "PMI_RANK": "0", "PMI_SIZE": "1"}
    # A process joins its cluster before it reads the table, so a wrong name ends it there, before any training.
    line = f"-m stratagp fit t.csv --target nothing --out m.gp --coordinator 127.0.0.1:{port} {flags}"
    done = subprocess.run([sys.executable, *line.split()], env=os.environ | ranks, capture_output=True, text=True)
    assert (done.returncode, "'nothing'" in done.stderr) == (2, True), done.stderr
