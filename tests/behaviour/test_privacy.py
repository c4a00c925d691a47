"""No default model file, export or pickle holds a training row, a target, a group's name or an identifier."""

import copy
import io
import pickle
import struct

import numpy as np
import onnx
import polars as pl
import pytest
import safetensors.numpy
from samples import base, quick_regressor, rmse, slow
from scipy.spatial import KDTree
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

import stratagp
from stratagp import DeepGPClassifier, DeepGPRegressor, ExactGPRegressor, InputError
from stratagp.common.archive import MODEL
from stratagp.core.parameters import find_parts
from stratagp.encoding.repeats import row_hashes
from stratagp.gp import Posterior
from stratagp.gp.deep.columns import Code
from stratagp.gp.deep.member import Member
from stratagp.tables.formats import reader
from stratagp.tables.streaming import sampling

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CURVE = [f"at_{place}" for place in range(24)]
TARGETS = {"classes": ["label"], "two targets": ["y", "z"], "curves": CURVE, "failures": ["result"]}
TARGETS |= {"cliff": ["jump"], "sparse cliff": ["jump"]}
EXTRAS = {"groups": {"groups": "patient"}, "fidelities": {"fidelity": "mesh"}, "forecast": {"time": "a"}}
ARGUMENTS = {
    "no memory": {"memory": 0},
    "sparse cliff": {"n_inducing": 16, "max_steps": 200},
    "monotone": {"monotonic_cst": {"b": 1}},
}


def table(n_rows, seed=0):
    (x, f), rows = base(n_rows, seed=seed), np.arange(n_rows)
    frame = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "serial_id": 7_654_000 + 3 * rows, "y": f, "z": np.exp(f)})
    label, patient = np.where(f > 0, "high", "low"), [f"patient-{row % 12}" for row in rows]
    curves = {name: np.sin(x[:, 0] + place / 9) * x[:, 1] for place, name in enumerate(CURVE)}
    return frame.with_columns(
        label=label,
        patient=pl.Series(patient),
        jump=f + 8 * (x[:, 1] > 0.3),
        mesh=1 + (rows % 4 == 0),
        result=np.where(x[:, 0] > 1.4, "failed", f.astype(str)),
        **curves,
    )


def fitted_to(kind, frame, folder, monkeypatch):
    """From a file, so that the reading rules are stored too."""
    names, extras = TARGETS.get(kind, ["y"]), EXTRAS.get(kind, {})
    path, kept = folder / "table.csv", frame.select("a", "b", "serial_id", *names, *{*extras.values()} - {"a"})
    kept[: 60 if kind == "update" else None].write_csv(path)
    if kind == "stream":
        monkeypatch.setattr(reader, "PIECE_BYTES", 4000)
        monkeypatch.setattr(reader, "MOST_WHOLE_PIECES", 0)
        monkeypatch.setattr(sampling, "MOST_ROWS", 300)
    arguments = {"effort": "quick"} | ARGUMENTS.get(kind, {})
    model = (DeepGPClassifier if kind == "classes" else DeepGPRegressor)(**arguments).fit(path, names, **extras)
    return model.partial_fit(kept[60:].drop("y"), kept[60:, "y"]) if kind == "update" else model


def public_objects(model):
    """All that a fit gives its user. Predictions are for a new row, and have been used, so that caches are full."""
    row = table(1, seed=5).select("a", "b", "serial_id")[:, : model.n_features_in_]
    (functions := model.sample_functions(2))(row)
    objects = [
        model,
        Pipeline([("gp", model)]),
        model.fitted_,
        model.model_,
        model.history_,
        model.summary(),
        functions,
    ]
    if is_classifier(model):
        return [*objects, model.predict_proba, model.classes_]
    distributions = [model.predict_distribution(row), model.predict_distribution(row, latent=True)]
    return [*objects, model.predict, *distributions, *(block for each in distributions for _, block in each.blocks())]


class ArrayCollector(pickle.Pickler):
    def __init__(self, file):
        super().__init__(file)
        self.arrays = []

    def reducer_override(self, value):
        if isinstance(value, np.ndarray | pl.Series | pl.DataFrame):
            self.arrays += [np.asarray(part) for part in (value if isinstance(value, pl.DataFrame) else [value])]
        return NotImplemented


def saved_arrays(model, folder):
    """Write the model file and the export, and return the arrays in them."""
    model.save(folder / "m.gp")
    model.export(folder / "m.onnx")
    constants = map(onnx.numpy_helper.to_array, onnx.load(folder / "m.onnx").graph.initializer)
    return [*safetensors.numpy.load_file(folder / "m.gp").values(), *constants]


def everything_that_leaves(model, folder):
    """The bytes of the model file, the export and the pickles, and the arrays in them."""
    arrays = saved_arrays(model, folder)
    (collector := ArrayCollector(pickled := io.BytesIO())).dump(public_objects(model))
    arrays += collector.arrays
    return (folder / "m.gp").read_bytes() + (folder / "m.onnx").read_bytes() + pickled.getvalue(), arrays


def share_spelt_out(secrets, content):
    """As text, or as the single numbers of a pickle."""
    return np.mean(
        [repr(value).encode() in content or struct.pack(">d", value) in content for value in secrets.tolist()]
    )


def share_found(secrets, arrays):
    """In any one array, to 7 digits. Among many numbers, a few match by chance."""
    found = [
        np.mean(KDTree(numbers).query(secrets[:, None])[0] < 2e-7 * np.abs(secrets))
        for array in arrays
        if array.dtype.kind == "f" and (numbers := array[np.isfinite(array)][:, None]).size
    ]
    return max(found)


@pytest.mark.parametrize(
    "kind",
    [
        "regression",
        "classes",
        *map(slow, ["groups", "curves", "update", "fidelities", "failures", "two targets", "no memory"]),
        *map(slow, ["cliff", "sparse cliff", "stream", "many experts", "forecast", "monotone"]),
    ],
)
def test_nothing_that_leaves_the_process_holds_a_row(kind, tmp_path, monkeypatch):
    frame = table({"stream": 2000, "many experts": 700}.get(kind, 100))
    model = fitted_to(kind, frame, tmp_path, monkeypatch)
    (content, arrays), x = everything_that_leaves(model, tmp_path), model.fitted_.inputs.transform(frame)
    given = [*frame.select("a", "b", "y", "z", "jump", *CURVE[::8]).to_numpy().T]
    secrets = [*given, *x.T, *x.round(6).T]
    if kind != "classes":
        targets = frame.select("y" if kind == "failures" else model.target_names_).to_numpy()
        secrets += list(model.fitted_.numbers.scale.to_model(targets).T[::8])
        # A curve is also given away by its coefficient in a principal component.
        standardised = (targets - targets.mean(axis=0)) / targets.std(axis=0)
        leading = np.linalg.svd(standardised, full_matrices=False)[0][:, 0] * np.sqrt(len(targets))
        secrets += [leading, -leading]
    # Ranges stay, and their ends are some rows' values.
    assert max(share_found(values, arrays) for values in secrets) <= 0.03
    assert max(share_spelt_out(values[:40], content) for values in given) <= 0.05
    assert not any(np.isin(row_hashes(x), array).any() for array in arrays if array.dtype == np.uint64)
    assert b"patient-" not in content
    assert str(frame["serial_id"].max()).encode() not in content
    assert (tmp_path / "m.gp.rows").exists() == (kind != "no memory")

    # Nor do its points lie just beside the rows.
    rows, new = KDTree(x), model.fitted_.inputs.transform(table(1000, seed=1))
    points = [part.x[:, :2] for part in find_parts(Posterior, model.model_)]
    points += [member.points[:, :2] for member in find_parts(Member, model.model_)]
    assert points or kind == "sparse cliff"
    for stored in (each for each in [*points, model.fitted_.known_rows.rows] if len(each) > 1):
        assert np.median(rows.query(stored)[0]) > 0.5 * np.median(rows.query(new)[0])


def test_a_code_that_the_model_looks_up_is_named_and_one_that_a_single_row_has_is_not_kept(tmp_path, capsys):
    (x, f), place = base(161), np.r_[np.arange(160) % 20, 20]
    codes = np.r_[7_000 + 10 * np.arange(20), 7_103.0]
    X = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "supplier": codes[place]})
    model = quick_regressor(max_steps=10).fit(X, f + 2 * np.sin(place**3))
    assert "Each value of 'supplier'" in model.summary()
    arrays, encoded = saved_arrays(model, tmp_path), model.fitted_.inputs.transform(X)[:, 2]
    assert capsys.readouterr().err.count("lists labels or values of 'supplier'") == 2
    stored = [code.values for code in find_parts(Code, model.model_)]
    assert np.isin(encoded.round(6), stored).tolist() == [True] * 160 + [False]
    assert share_found(encoded[-1:], arrays) == share_found(encoded[-1:].round(6), arrays) == 0


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_rows_and_a_pickle_does_not(duplicate, base_model, tmp_path):
    duplicate(base_model).save(tmp_path / "copied.gp")
    pickle.loads(pickle.dumps(base_model)).save(tmp_path / "pickled.gp")
    base_model.save(tmp_path / "original.gp")
    assert sorted(path.name for path in tmp_path.glob("*.rows")) == ["copied.gp.rows", "original.gp.rows"]


def test_pickled_function_draws_are_the_same_functions(base_model):
    functions, x = base_model.sample_functions(2), base(3, seed=1)[0]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(functions))(x), functions(x))


@pytest.mark.parametrize("without", ["a weight", "a target"])
def test_a_row_that_does_not_count_leaves_no_label(without, tmp_path):
    (x, y), site = base(30), ["withdrawn", *["north", "south"] * 14, "withdrawn"]
    counts = np.array(site) != "withdrawn"
    y, weight = (y, 1.0 * counts) if without == "a weight" else (np.where(counts, y, np.nan), None)
    X, model = pl.DataFrame({"a": x[:, 0], "site": site}), DeepGPRegressor(max_steps=5)
    for rows in (slice(20), slice(20, 30)):
        model.partial_fit(X[rows], y[rows], None if weight is None else weight[rows]).save(tmp_path / "m.gp")
        for path in tmp_path.glob("m.gp*"):
            assert b"north" in path.read_bytes()
            assert b"withdrawn" not in path.read_bytes()


def test_the_search_finds_the_rows_of_a_model_that_keeps_them(base_model, tmp_path, capsys):
    (x, y), (new, truth) = base(), base(500, noise=0, seed=1)
    exact = DeepGPRegressor(keep_rows=True).fit(x, y)
    assert share_found(exact.fitted_.inputs.transform(x)[:, 0], everything_that_leaves(exact, tmp_path)[1]) == 1
    assert not (tmp_path / "m.gp.rows").exists()
    assert capsys.readouterr().err.count("holds training rows") == 2
    assert "holds training rows" in exact.summary()
    assert "holds no training row" in base_model.summary()
    assert (
        len(MODEL.read(tmp_path / "m.gp")["coreset"]["targets"])
        == len(pickle.loads(pickle.dumps(stratagp.load(tmp_path / "m.gp"))).rows_.coreset)
        == 300
    )

    (mean, std), (compressed, its_std) = (model.predict(new, return_std=True) for model in (exact, base_model))
    assert rmse(compressed, mean) < 0.05 * std.mean()
    assert rmse(compressed, truth) < 1.02 * rmse(mean, truth)
    # Each model is calibrated on its own, so their fitted error shapes can differ.
    np.testing.assert_allclose(its_std, std, rtol=0.2)
    assert its_std.mean() == pytest.approx(std.mean(), rel=0.03)


@pytest.mark.parametrize("model", [ExactGPRegressor(max_steps=1), DeepGPRegressor(likelihood="noise_free")])
def test_a_model_that_passes_through_its_rows_says_that_it_holds_them(model, tmp_path, capsys):
    model.fit(*base(12)).save(tmp_path / "m.gp")
    assert "holds training rows" in model.summary()
    assert "holds training rows" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["m.gp"]


def test_keeping_all_rows_and_none_is_refused():
    with pytest.raises(InputError, match=r"keep_rows=True.*memory=0"):
        DeepGPRegressor(keep_rows=True, memory=0).fit(*base(30))


@pytest.mark.slow
def test_compression_keeps_the_intervals_narrow_where_columns_depend_on_each_other():
    """Five columns describe one of 25 sites, so most combinations of their values never occur."""
    generator = np.random.default_rng(0)
    sites, site = generator.normal(size=(25, 5)), generator.integers(25, size=400)
    x = np.c_[sites[site], generator.normal(size=(400, 4))]
    y = generator.normal(size=25)[site] * (1 + 0.3 * x[:, -1]) + 0.1 * generator.normal(size=400)
    models = (DeepGPRegressor(keep_rows=keeps).fit(x[:200], y[:200]) for keeps in (False, True))
    compressed, exact = (model.predict_distribution(x[200:]) for model in models)
    assert np.median(compressed.std / exact.std) == pytest.approx(1, abs=0.2)
    assert rmse(compressed.mean, y[200:]) < 1.1 * rmse(exact.mean, y[200:])
    covered, by_exact = (np.mean(np.abs(each.cdf(y[200:]) - 0.5) < 0.45) for each in (compressed, exact))
    assert 0.82 < covered < by_exact + 0.02
