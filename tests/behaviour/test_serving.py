"""A model in a solver, in an exported file, and under correlated inputs."""

import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import polars as pl
import pytest
from exporting import served
from samples import base, quick_classifier, quick_regressor, slow
from scipy import optimize, stats

from stratagp import DeepGPRegressor, ExactGPRegressor, InputError, infer_parameters, sensitivity
from stratagp.gp.deep.layers import propagate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def bowl(x):
    return np.sum((x - 0.4) ** 2, axis=-1) + 0.3 * np.sin(3 * x[..., 0]) * np.cos(2 * x[..., 1]) - 1


def emulator(n_runs, simulator=bowl, width=4):
    x = stats.qmc.LatinHypercube(width, rng=0).random(n_runs)
    return DeepGPRegressor(likelihood="noise_free").fit(x, simulator(x))


@pytest.fixture(scope="module")
def small_emulator():
    return emulator(100)


@pytest.fixture(scope="module")
def large_emulator():
    return emulator(800)


@pytest.fixture(scope="module")
def engine():
    generator = np.random.default_rng(0)
    X = pl.DataFrame(
        {"altitude": generator.uniform(0, 12, 60), "fuel": ["jet", "bio"] * 30, "mach": generator.uniform(0, 1, 60)}
    )
    return X, quick_regressor(max_steps=30).fit(X, 100 - 5 * X["altitude"] + 9 * X["mach"] ** 2 + (X["fuel"] == "jet"))


def jitter(function, x):
    """The scatter of the second differences over steps so small that a smooth function is straight."""
    return np.diff([function(x + 1e-9 * step) for step in range(20)], 2).std()


@pytest.mark.parametrize("name", ["small_emulator", slow("large_emulator")])
def test_an_optimiser_with_its_own_differences_finds_the_optimum(name, request):
    model, bounds = request.getfixturevalue(name), [(0, 1)] * 4
    function, best = model.as_function(), optimize.minimize(bowl, np.full(4, 0.2), bounds=bounds, tol=1e-12)
    for objective in (function, lambda x: model.predict([x])[0], lambda x: model.predict([x, x])[0]):
        assert jitter(objective, np.full(4, 0.37)) < 1e-11
        for start in np.random.default_rng(0).uniform(0.05, 0.35, (3, 4)):
            found = optimize.minimize(objective, start, method="SLSQP", bounds=bounds, tol=1e-9)
            assert found.success
            np.testing.assert_allclose(found.x, best.x, atol=3e-3)
    np.testing.assert_allclose(function.jacobian(x := np.full(4, 0.6)), optimize.approx_fprime(x, bowl), atol=3e-3)


def test_the_default_model_is_smooth_across_the_borders_between_experts():
    model = quick_regressor(max_steps=10).fit(*base(900))
    function, [committee] = model.as_function(), model.fitted_.predictor.prepared.committees
    line = np.linspace([-1.9, -1.5], [1.9, 1.7], 200)

    def experts_at(x):
        rows = propagate(committee.members[0].weights, committee.columns(model.fitted_.encode(x)))[0]
        return (cells := committee.members[0].cells).gates(rows.places @ cells.axes) > 0

    borders = np.flatnonzero(np.any(np.diff(experts_at(line), axis=0), axis=1))
    assert len(borders) >= 2
    for inside, outside in zip(line[borders[:3]], line[borders[:3] + 1], strict=True):
        while np.abs(inside - outside).max() > 1e-9:
            middle = (inside + outside) / 2
            is_same = np.array_equal(*experts_at(np.array([inside, middle])))
            inside, outside = (middle, outside) if is_same else (inside, middle)
        assert max(jitter(function, inside - 1e-8), jitter(function.std, inside - 1e-8)) < 1e-10
        np.testing.assert_allclose(function.jacobian(inside - 1e-8), function.jacobian(outside + 1e-8), atol=1e-4)


def test_a_function_takes_the_free_columns_in_their_order_and_survives_a_pickle(engine):
    X, model = engine
    function = model.as_function({"Fuel": "bio"})
    assert function.inputs == ("altitude", "mach")
    row = {"altitude": 3.0, "fuel": "bio", "mach": 0.45}
    assert function([3, 0.45]) == pytest.approx(model.predict(row)[0])
    np.testing.assert_allclose(function.jacobian([3, 0.45]), model.predict_gradients(row)[0][0, ::2], rtol=1e-4)
    assert pickle.loads(pickle.dumps(function))([3, 0.45]) == function([3, 0.45])
    assert pickle.loads(pickle.dumps(model)).predict(X[:1]) == model.predict(X[:1])


@pytest.mark.parametrize(
    ("fixed", "x", "message"),
    [
        ({}, [3, 0.4], "Give a value for 'fuel'"),
        ({"fuel": "coal"}, [3, 0.4], "has not seen 'coal'"),
        ({"fuel": "jet", "speed": 1}, [3, 0.4], "no column 'speed'"),
        ({"fuel": "jet", "mach": 1, "altitude": 2}, [], "none of the inputs that are left"),
        ({"fuel": "jet"}, [[3, 0.4]] * 2, "one row of 2 numbers, for 'altitude', 'mach'"),
        ({"fuel": "jet"}, [3, np.nan], "nan for 'mach'"),
        ({"fuel": "jet"}, [3, "fast"], "only numbers"),
    ],
)
def test_a_function_names_what_it_cannot_take(fixed, x, message, engine):
    with pytest.raises(InputError, match=message):
        engine[1].as_function(fixed)(x)


def test_a_wide_function_of_several_targets_has_a_row_of_slopes_for_each():
    x = np.random.default_rng(0).normal(size=(40, 19))
    model = quick_regressor(max_steps=3).fit(x, x[:, :2] + x[:, -2:] ** 2)
    np.testing.assert_allclose(
        model.as_function().jacobian(x[0] / 2), model.predict_gradients(x[:1] / 2)[0][0], atol=1e-4
    )


@pytest.mark.slow
def test_a_model_that_needs_jax_is_a_function_too():
    model = ExactGPRegressor(max_steps=5).fit(*base(30))
    function, x = model.as_function(), np.array([[0.3, -0.2]])
    np.testing.assert_allclose([function(x[0]), function.std(x[0])], np.ravel(model.predict(x, return_std=True)))
    np.testing.assert_allclose(function.jacobian(x[0]), model.predict_gradients(x)[0][0], rtol=1e-5)


def test_an_export_reports_inputs_outside_their_training_range(engine, tmp_path):
    X, model = engine
    model.export(path := tmp_path / "m.onnx")
    assert served(path, X, ["in_range"])[0].all()
    new = pl.DataFrame({"altitude": [9000.0, 9, None, -0.5, 9], "fuel": "jet", "mach": [0.5, 0.5, 0.5, 0.5, 1.1]})
    for copies in (1, 20):
        assert (
            served(path, pl.concat([new] * copies), ["in_range"])[0].tolist()
            == [False, True, True, False, False] * copies
        )
    ranges = json.loads({fact.key: fact.value for fact in onnx.load(path).metadata_props}["ranges"])
    assert ranges == {name: pytest.approx([X[name].min(), X[name].max()], abs=1e-4) for name in ("altitude", "mach")}


def test_an_export_gives_slopes_if_asked(engine, tmp_path):
    X, model = engine
    model.export(path := tmp_path / "m.onnx", slopes=True)
    np.testing.assert_allclose(served(path, X[:5], ["slopes"])[0], model.predict_gradients(X[:5])[0], rtol=1e-3)
    with pytest.raises(InputError, match="Only a regressor"):
        quick_classifier(max_steps=1).fit(X, X["mach"] > 0.5).export(path, slopes=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The peak memory is read from /proc.")
def test_a_large_export_loads_and_predicts_in_little_memory(large_emulator, tmp_path):
    large_emulator.export(tmp_path / "m.onnx")
    program = """
import numpy as np, onnxruntime, pathlib
session = onnxruntime.InferenceSession("m.onnx")
session.run(None, {given.name: np.linspace(0, 1, 3000) for given in session.get_inputs()})
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    kilobytes = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True).stdout
    assert (tmp_path / "m.onnx").stat().st_size > 5e6
    assert int(kilobytes) < 200 * 1024


@pytest.fixture(scope="module")
def sum_and_difference():
    x = pl.DataFrame(stats.qmc.LatinHypercube(3, rng=0).random(14), ["a", "b", "c"])
    return DeepGPRegressor(likelihood="noise_free").fit(
        x, x.select(thrust=pl.col("a") + pl.col("b") + pl.col("c") / 5, lift=pl.col("a") - pl.col("b"))
    )


@pytest.mark.slow
def test_a_table_of_samples_keeps_its_correlations(sum_and_difference):
    a = np.random.default_rng(0).permutation(np.linspace(0.1, 0.9, 401))
    found = sensitivity(sum_and_difference, pl.DataFrame({"b": 1 - a, "a": a}), target="thrust")
    # The sum of the two never varies, though each alone would be nearly all of the variance.
    assert found.first == {"a, b": pytest.approx(0, abs=0.02), "c": pytest.approx(1, abs=0.02)}
    assert found.chance_above(1.3) < 1e-4
    found = sensitivity(sum_and_difference, pl.DataFrame({"b": 1 - a, "a": a, "c": 0.5}), target="lift")
    assert found.chance_above(0.77) == pytest.approx(np.mean(2 * a - 1 > 0.77), rel=0.15)
    assert found.total == {"a, b, c": 1}


@pytest.mark.slow
def test_the_noise_of_measurements_may_be_given_by_name(sum_and_difference):
    observed, priors = {"thrust": 1.1, "lift": 0.2, "c": 0.5}, {"a": (0, 1), "b": (0, 1)}
    by_name = infer_parameters(sum_and_difference, observed, priors, noise_std={"lift": 0.1, "thrust": 0.01})
    assert by_name.samples.equals(infer_parameters(sum_and_difference, observed, priors, noise_std=[0.01, 0.1]).samples)
    assert sensitivity(sum_and_difference, by_name.samples.with_columns(c=0.5), target="thrust").mean == pytest.approx(
        1.1, abs=0.03
    )


def test_unusable_samples_and_noises_are_refused_by_name(sum_and_difference):
    with pytest.raises(InputError, match="a dict from names to distributions, or a frame"):
        sensitivity(sum_and_difference, np.zeros((5, 3)), target="lift")
    with pytest.raises(InputError, match="some of the values of 'a'"):
        sensitivity(sum_and_difference, pl.DataFrame({"a": [0.1, None]}), target="lift")
    with pytest.raises(InputError, match="noise_std lacks 'lift'"):
        infer_parameters(
            sum_and_difference, {"thrust": 1, "lift": 0, "b": 0.5, "c": 0.5}, {"a": (0, 1)}, noise_std={"thrust": 0.1}
        )
