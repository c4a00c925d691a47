"""Free text and categories with many levels."""

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from commanding import run
from numpy.testing import assert_allclose
from samples import base, quick_classifier, quick_regressor, rmse, slow, sparse_regressor
from serving import serving
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import stratagp
from stratagp import DeepGPClassifier, DeepGPRegressor
from stratagp.common.errors import InputError
from stratagp.encoding.text_column import WORD_UNIT
from stratagp.server import create_app

pytestmark = pytest.mark.filterwarnings("ignore:Training did not converge")

LATIN = np.array([first + second for first in ("ba", "ko", "li", "mu", "te") for second in "bdfgklmnprst"])
SCRIPTS = {
    "Latin": (LATIN, " "),
    "Cyrillic": (
        np.array([first + second for first in ("ба", "ко", "ли", "му", "те") for second in "бвгдзклмнпрс"]),
        " ",
    ),
    "Chinese": (np.array([chr(0x4E00 + 7 * place) + chr(0x5E00 + 5 * place) for place in range(60)]), ""),
    "Thai": (np.array([chr(0x0E01 + place % 30) + chr(0x0E01 + place // 2) + "\u0e35" for place in range(60)]), ""),
}


def notes(n_rows, seed=0, words=LATIN, space=" ", length=6):
    """A number and a text, and a target to which each word of the text adds an effect of its own."""
    effects, generator = np.random.default_rng(7).normal(size=len(words)), np.random.default_rng(seed)
    chosen = np.argsort(generator.random((n_rows, len(words))), axis=1)[:, :length]
    x, of_text = generator.normal(size=n_rows), effects[chosen].sum(axis=1) / length**0.5
    X = pl.DataFrame({"x": x, "note": [space.join(words[own]) for own in chosen]})
    return X, of_text + 0.5 * x + 0.1 * generator.normal(size=n_rows)


def shops(n_levels, n_new=1000):
    """Four training rows for each level, and then new rows of the same levels."""
    generator = np.random.default_rng(0)
    levels = np.r_[np.arange(4 * n_levels) % n_levels, generator.integers(n_levels, size=n_new)]
    x = generator.normal(size=len(levels))
    y = generator.normal(size=n_levels)[levels] + x + 0.2 * generator.normal(size=len(levels))
    X = pl.DataFrame({"shop": [f"shop {level}" for level in levels], "x": x})
    return X[:-n_new], y[:-n_new], X[-n_new:], y[-n_new:]


def coverage(model, X, y):
    lower, upper = model.predict_distribution(X).interval(0.9)
    return np.mean((lower < y) & (y < upper))


@pytest.fixture(scope="module")
def model():
    return quick_regressor(max_steps=30).fit(*notes(300))


@pytest.mark.parametrize("n_levels", [100, slow(400), slow(1000)])
def test_levels_with_four_rows_each_keep_their_effects_and_a_new_one_is_unsure(n_levels):
    X, y, X_new, y_new = shops(n_levels)
    model = (quick_regressor(max_steps=30) if n_levels == 100 else DeepGPRegressor()).fit(X, y)
    assert r2_score(y_new, model.predict(X_new)) > 0.93
    assert 0.85 < coverage(model, X_new, y_new) < 0.96
    with pytest.warns(stratagp.DataWarning, match="new category"):
        assert 0.8 < coverage(model, X_new.with_columns(shop=pl.lit("new")), y_new) < 0.98


@pytest.mark.parametrize("script", ["Chinese", *map(slow, ["Latin", "Cyrillic", "Thai"])])
def test_text_is_found_and_learnt_in_any_script(script):
    (X, y), (X_new, y_new) = notes(400, 0, *SCRIPTS[script]), notes(500, 1, *SCRIPTS[script])
    model = quick_regressor(max_steps=30).fit(X, y)
    assert r2_score(y_new, model.predict(X_new)) > (0.7 if script == "Thai" else 0.85)
    assert 0.84 < coverage(model, X_new, y_new) < 0.97


@pytest.mark.slow
def test_reviews_are_classified_as_well_as_by_logistic_regression_on_tf_idf():
    vocabulary = np.array([f"w{place}" for place in range(600)])
    X, score = notes(3500, words=vocabulary, length=30)
    X, is_good = X.select("note"), score > 0.3
    ours = DeepGPClassifier().fit(X[:1500], is_good[:1500]).predict_proba(X[1500:])[:, 1]
    linear = make_pipeline(TfidfVectorizer(), GridSearchCV(LogisticRegression(), {"C": [1, 3, 10, 30, 100]}))
    theirs = linear.fit(X["note"][:1500].to_list(), is_good[:1500]).predict_proba(X["note"][1500:].to_list())[:, 1]
    assert roc_auc_score(is_good[1500:], ours) > roc_auc_score(is_good[1500:], theirs) - 0.02 > 0.75


@pytest.mark.slow
def test_several_classes_are_told_apart_by_their_words():
    X, score = notes(1000)
    labels = np.digitize(score, [-0.5, 0.5])
    assert quick_classifier(max_steps=30).fit(X[:600], labels[:600]).score(X[600:], labels[600:]) > 0.65


@pytest.mark.slow
@pytest.mark.parametrize("extra", [None, "groups", "time"])
def test_text_and_levels_that_say_nothing_cost_little_and_do_not_flatter_the_held_out_error(extra):
    (x, y), rows = base(900, noise=0.3), np.arange(900)
    X = notes(900)[0].with_columns(x=x[:, 0], z=x[:, 1], shop=pl.Series(rows * 7 % 200).cast(pl.String) + "a")
    extras = {extra: rows[:600] // 20} if extra else {}
    model = quick_regressor(max_steps=100).fit(X[:600], y[:600], **extras)
    assert rmse(model.predict(X[600:]), y[600:]) < 0.42
    assert coverage(model, X[600:], y[600:]) > 0.85


@pytest.mark.slow
def test_a_text_is_explained_and_may_be_empty_or_all_new(model):
    X, y = notes(30, seed=1)
    of_number, of_text = model.explain(X).T[:2]
    assert np.corrcoef(of_text, y - 0.5 * X["x"].to_numpy())[0, 1] > 0.85
    assert np.corrcoef(of_number, X["x"])[0, 1] > 0.9
    predicted = model.predict(pl.DataFrame({"x": [0.0] * 3, "note": [None, "", "never seen before"]}))
    assert_allclose(predicted, predicted[0], atol=1e-6)


def test_a_model_with_text_is_saved_but_not_exported(model, tmp_path):
    X = notes(20, seed=1)[0]
    assert "Read as free text: 'note'" in model.summary()
    model.save(tmp_path / "m.gp")
    assert_allclose(stratagp.load(tmp_path / "m.gp").predict(X), model.predict(X), atol=1e-5)
    with pytest.raises(InputError, match="'note' holds free text"):
        model.export(tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize("make", [quick_regressor, slow(sparse_regressor)])
def test_the_model_file_holds_no_name_and_no_rows_words(make, tmp_path):
    X, y = notes(120, length=12)
    texts = ["zelda quillfeather " * (row < 2) + text for row, text in enumerate(X["note"])]
    texts[2:8] = ["one complaint that was pasted into six rows"] * 6
    (model := make(max_steps=10).fit(X := X.with_columns(note=pl.Series(texts)), y)).save(tmp_path / "m.gp")
    content = (tmp_path / "m.gp").read_bytes()
    assert LATIN[0].encode() in content and not any(word in content for word in (b"zelda", b"quillf", b"pasted"))

    def bags(x):
        return [set(row[(row > 0) & (row < 1e-9)] / WORD_UNIT) for row in x.astype(float)]

    rows, arrays = bags(model.fitted_.inputs.transform(X[8:])), safetensors.numpy.load_file(tmp_path / "m.gp").values()
    stored = [bag for array in arrays if array.ndim == 2 for bag in bags(array) if bag]
    # Two unrelated texts share a fifth of their words.
    assert stored and np.median([max(len(row & bag) / len(row) for bag in stored) for row in rows]) < 0.55


def test_labels_that_never_repeat_get_no_effects_that_would_record_each_rows_target():
    x, y = base(40)
    X = pl.DataFrame({"x": x[:, 0], "customer": pl.Series([f"c{row}" for row in range(40)], dtype=pl.Categorical)})
    assert not quick_regressor(max_steps=5).fit(X, y).model_.committees[0].columns.lookups


def test_the_server_takes_a_text(model):
    rows = [{"x": 0.0, "note": "bab kod lif"}, {"x": 0.0, "note": None}]
    with serving(create_app(model)) as client:
        controls = {control["name"]: control for control in client.get("/page/model").json()["controls"]}
        answers = client.post("/predict", json={"rows": rows}).json()["rows"]
        for settings in rows:
            assert client.post("/page/profile", json={"settings": settings}).status_code == 200
    assert controls["note"]["kind"] == "text" and controls["note"]["importance"] > 0.3
    assert_allclose([row["y_mean"] for row in answers], model.predict(rows), atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model has no rows file")
@pytest.mark.parametrize("memory", [None, 0])
def test_an_update_keeps_the_old_words_and_learns_new_ones(memory):
    others = np.char.add(LATIN, "o")
    model = quick_regressor(max_steps=30, memory=memory).fit(*notes(400)).partial_fit(*notes(400, 1, others))
    for X, y in (notes(300, 2), notes(300, 3, others)):
        assert r2_score(y, model.predict(X)) > 0.7


@pytest.mark.slow
def test_the_sparse_model_learns_from_the_topics_of_a_text():
    (plain, _), (x, y) = notes(400, words=LATIN[:30]), base(400)
    is_other = x[:, 0] > 0
    X, y = pl.DataFrame({"note": np.where(is_other, notes(400, words=LATIN[30:])[0]["note"], plain["note"])}), is_other
    assert sparse_regressor(max_steps=200).fit(X[:300], 1.0 * y[:300]).score(X[300:], 1.0 * y[300:]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_commands_take_short_text_that_is_named(is_streamed, tmp_path, monkeypatch):
    X, y = notes(900, length=2)
    X.with_columns(y=y).write_csv(data := tmp_path / "notes.csv")
    if is_streamed:
        monkeypatch.setattr("stratagp.tables.formats.reader.PIECE_BYTES", 8000)
        monkeypatch.setattr("stratagp.tables.formats.reader.MOST_WHOLE_PIECES", 0)
        monkeypatch.setattr("stratagp.tables.streaming.sampling.MOST_ROWS", 500)
    run("fit", data, "--target", "y", "--text", "note", "--effort", "quick", "--out", out := tmp_path / "m.gp")
    X_new, y_new = notes(300, seed=1, length=2)
    assert r2_score(y_new, stratagp.load(out).predict(X_new)) > 0.85
    run("report", out, data, "--out", tmp_path / "report.html")
    assert "note" in (tmp_path / "report.html").read_text()
