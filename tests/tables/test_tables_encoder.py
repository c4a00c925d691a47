import datetime as dt
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from stratagp.common.errors import DataWarning, InputError
from stratagp.encoding import InputEncoder, as_frame
from stratagp.encoding.category_column import CategoryColumn
from stratagp.encoding.stored_rows import from_stored, record, to_stored

pytestmark = pytest.mark.filterwarnings("error")
BASE = np.random.default_rng(0).uniform(-2, 2, (60, 3))
MIXED = {
    "size": BASE[:, 0].tolist(),
    "colour": ["red", "green", "blue"] * 20,
    "flag": [True, False] * 30,
    "when": [dt.datetime(2020, 1, 1) + dt.timedelta(hours=29 * i) for i in range(60)],
}


def encode(X):
    return InputEncoder.fit(X).transform(X)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1e300, 0), (8e307, 0), (1e-300, 0), (1, 1e9)])
def test_units_do_not_matter(scale, offset):
    assert_allclose(encode(BASE * scale + offset), (BASE - BASE.mean(0)) / BASE.std(0), atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, pd.DataFrame, pl.DataFrame, as_frame, np.asfortranarray]
    + [lambda X, kind=kind: X.astype(kind) for kind in (object, str, ">f8")],
)
def test_every_container_gives_the_same_numbers(convert):
    assert_allclose(encode(convert(BASE)), encode(BASE), atol=1e-12)


def test_mixed_columns_agree_across_libraries():
    expected = encode(pl.DataFrame(MIXED))
    assert_allclose(encode(pd.DataFrame(MIXED)), expected)
    assert_allclose(encode(pd.DataFrame(MIXED).convert_dtypes()), expected)
    assert_allclose(encode(pd.DataFrame(MIXED).astype({"when": str, "colour": "category"})), expected)
    assert_allclose(encode([list(row) for row in zip(*MIXED.values(), strict=True)]), expected)


def test_rows_are_independent_and_inputs_untouched():
    frame = pl.DataFrame(MIXED)
    encoder = InputEncoder.fit(frame)
    assert_array_equal(encoder.transform(frame[7:8]), encoder.transform(frame)[7:8])
    X = BASE.copy()
    X.flags.writeable = False
    assert not np.shares_memory(encode(X), X)


@pytest.mark.parametrize("convert", [np.array, pl.DataFrame, np.ma.masked_invalid])
def test_empty_cells_take_the_mean_and_a_mark(convert):
    X = convert(np.array([[1.0, 5], [np.nan, 6], [3, 7]]))
    with pytest.warns(DataWarning, match="1 empty cell") as caught:
        encoded = encode(X)
    assert len(caught) == 1
    assert_allclose(encoded[:, :2], [[-1, 0], [0, 1], [1, 0]])


def test_constant_columns_are_left_out():
    X = np.column_stack([BASE[:, 0], [0.3, 0.1 + 0.2] * 30])
    assert [column.kind for column in InputEncoder.fit(X).columns] == ["number", "left out"]
    assert_array_equal(encode(np.ones((4, 2))), np.zeros((4, 1)))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.arange(3), "Reshape your data"),
        (pd.Series([1, 2]), "Reshape your data"),
        (BASE + 1j, "Complex data not supported"),
        (pd.DataFrame(BASE + 1j), "Complex data not supported"),
        (scipy.sparse.csr_array((10**5, 10**5)), "pass those columns themselves"),
        (np.empty((0, 3)), r"0 sample\(s\)"),
        (np.empty((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        ([[1, 2], [3]], "same length"),
        ([[1, 2], [3, np.inf]], "Row 2 .* 'x1' .* infinity"),
        (pl.DataFrame({"a": ["1", "2", "oops", "4"]}), "Row 3 .* 'a' holds 'oops'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "repeated"),
    ],
)
def test_bad_input_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        InputEncoder.fit(X)


def test_bad_input_is_refused_after_fitting():
    encoder = InputEncoder.fit(BASE, owner="Model")
    with pytest.raises(InputError, match="X has 1 features, but Model is expecting 3 features as input"):
        encoder.transform(BASE[:, :1])
    X = np.zeros((30_000, 3))
    X[-1, 2] = -np.inf
    with pytest.raises(InputError, match=r"Row 30000 .* 'x2'"):
        encoder.transform(X)
    X = BASE.astype(object)
    X[0, 0] = {"a": 1}
    with pytest.raises(InputError, match=r"argument must be .* string.* number"):
        encoder.transform(X)


def test_frames_are_matched_by_name():
    frame = pl.DataFrame(MIXED)
    encoder = InputEncoder.fit(frame.with_columns(constant=1))
    other = frame.select(frame.columns[::-1]).rename({"size": " SIZE "}).with_columns(extra=pl.lit([1]))
    assert_array_equal(encoder.transform(other), encode(frame))
    with pytest.raises(InputError, match=r"'colour'. Did you mean 'color'"):
        encoder.transform(frame.rename({"colour": "color"}))
    with pytest.warns(DataWarning, match="new category.*'pink'"):
        encoded = encoder.transform(frame.with_columns(colour=pl.lit("pink")))
    assert not encoded[:, encoder.columns[1].features].any()


def test_categories_are_narrow_and_evenly_weighted():
    rare = encode(pl.DataFrame({"c": ["a"] * 500 + ["b"] * 499 + ["c"]}))
    assert np.linalg.norm(rare[0] - rare[-1]) == pytest.approx(np.sqrt(2))
    many = encode(pl.DataFrame({"c": [f"level{i}" for i in range(500)] * 4}))
    assert many.shape[1] == 10
    assert len(np.unique(many, axis=0)) == 500


def test_a_categorical_dtype_means_categories():
    frame = pd.DataFrame({"code": pd.Categorical([1, 2, 5, 5])})
    encoder = InputEncoder.fit(frame)
    assert encoder.columns[0].levels == ("5", "1", "2")
    assert_array_equal(encoder.transform(np.array([[1.0], [2], [5], [5]])), encoder.transform(frame))


@pytest.mark.parametrize(
    ("step", "cycles"),
    [("1m", ()), ("1h", ("day",)), ("1d", ("week",)), ("1w", ("year",)), ("1mo", ("year",)), ("1y", ())],
)
def test_cycles_need_span_and_resolution(step, cycles):
    count, unit = int(step[0]), step[1:]
    when = pl.select(t=pl.datetime(1900, 1, 1).dt.offset_by(pl.format("{}" + unit, pl.int_range(120) * count)))
    assert InputEncoder.fit(when).columns[0].cycles == cycles


def test_zones_times_and_durations():
    when = pd.date_range("2020-01-01", periods=60, freq="7h", tz="UTC")
    encoder = InputEncoder.fit(pd.DataFrame({"t": when}))
    shifted = encoder.transform(pd.DataFrame({"t": when.tz_convert("Asia/Tokyo")}))
    assert_allclose(shifted, encoder.transform(pd.DataFrame({"t": when})))
    frame = pd.DataFrame({"at": [dt.time(9), dt.time(11)], "for": pd.to_timedelta([5, 1], unit="D")})
    assert_allclose(encode(frame), [[-1, 1], [1, -1]])


def test_ids_and_free_text_are_left_out_but_counters_are_not():
    rows = range(30)
    frame = pl.DataFrame(
        {"PassengerId": rows, "day": rows, "humid": rows, "NO": [i * i for i in rows], "key": [f"k{i}" for i in rows]}
        | {"story": [f"a long tale about row {i}" for i in rows]}
    )
    with pytest.warns(DataWarning, match="'PassengerId'.*'key'.*'story' .free text"):
        encoder = InputEncoder.fit(frame)
    assert [column.name for column in encoder.columns if column.features] == ["day", "humid", "NO"]


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array, scipy.sparse.dok_array])
def test_a_sparse_matrix_is_encoded_as_the_dense_one(kind):
    assert_array_equal(encode(kind(BASE)), encode(BASE))


def test_a_list_of_dicts_is_encoded_as_the_frame_and_a_missing_key_is_an_empty_cell():
    rows = [{"size": 1.5, "colour": "red"}, {"colour": "blue", "size": 2}, {"colour": "red"}]
    with pytest.warns(DataWarning, match="1 in 'size'"):
        assert_array_equal(encode(rows), encode(pl.DataFrame(rows)))


def test_sentences_are_text_while_repeated_labels_and_names_are_not():
    rows = range(240)
    frame = pl.DataFrame(
        {
            "review": [f"Tasted {row % 7} times, and batch {row} was fine" for row in rows],
            "firm": [f"Firm number {row % 60} Ltd" for row in rows],
            "name": [f"Ann{row % 9} Lee{row}" for row in rows],
        }
    )
    with pytest.warns(DataWarning, match="'name'"):
        encoder = InputEncoder.fit(frame)
    assert [column.kind for column in encoder.columns] == ["text", "category", "left out"]
    assert InputEncoder.from_dict(json.loads(json.dumps(encoder.to_dict()))) == encoder
    spellings = frame[:2].with_columns(
        review=pl.Series(["tasted 3 TIMES", " Ｔａｓｔｅｄ\n3  times."]), firm=pl.first("firm")
    )
    assert_array_equal(*encoder.transform(spellings))


def test_an_encoder_survives_json_and_pickle():
    frame = pl.DataFrame(MIXED)
    encoder = InputEncoder.fit(frame)
    for copy in (
        InputEncoder.from_dict(json.loads(json.dumps(encoder.to_dict(), allow_nan=False))),
        pickle.loads(pickle.dumps(encoder)),
    ):
        assert copy == encoder
        assert_array_equal(copy.transform(frame), encoder.transform(frame))


@pytest.mark.parametrize(
    "damage", [{"scale": 0}, {"centre": "1"}, {"features": [10**9]}, {"kind": "x"}, {"cycles": ["eon"]}, {"z": 1}]
)
def test_damaged_rules_are_refused(damage):
    stored = InputEncoder.fit(BASE).to_dict()
    stored["columns"][0] |= damage
    with pytest.raises(InputError, match="damaged"):
        InputEncoder.from_dict(stored)


def test_neither_pyarrow_nor_jax_is_needed():
    script = """
import sys
sys.modules["pyarrow"] = None
from stratagp.encoding import InputEncoder
assert not {"jax", "sklearn", "pandas"} & set(sys.modules)
import pandas as pd
X = pd.DataFrame({"a": ["u", None, "v"], "b": pd.Categorical(list("ppq")), "c": pd.array([1, None, 2])})
print(InputEncoder.fit(X).transform(X).shape)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout.strip() == "(3, 6)", result.stderr


@pytest.mark.parametrize("labels", [[3, 1, 2], pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])])
def test_labels_that_are_not_names_are_matched_all_the_same(labels):
    frame = pd.DataFrame(BASE * [1, 2, 3], columns=labels)
    encoder = InputEncoder.from_dict(InputEncoder.fit(frame).to_dict())
    assert not encoder.named
    assert_array_equal(encoder.transform(frame.iloc[:, ::-1]), encoder.transform(frame))
    assert_allclose(encoder.transform(frame.to_numpy()), encoder.transform(frame))
    with pytest.raises(InputError, match="lacks 1 column"):
        encoder.transform(frame.iloc[:, 1:])


@pytest.mark.parametrize("dtype", [object, "Int64", "UInt64"])
def test_long_integers_stay_apart_as_categories(dtype):
    codes = [1234567890123456789, 1234567890123456788]
    frame = pd.DataFrame({"code": pd.Series([*codes, *codes, None], dtype=dtype)})
    with pytest.warns(DataWarning, match="1 empty cell"):
        encoder = InputEncoder.fit(frame.astype("category"))
    assert set(encoder.columns[0].levels) == set(map(str, codes))
    assert len(np.unique(encoder.transform(frame), axis=0)) == 3


def test_a_truth_value_is_the_same_as_its_text():
    text, truths = pd.DataFrame({"a": ["True", "False", "False"]}), pd.DataFrame({"a": [True, False, False]})
    for fitted in (text, truths):
        encoder = InputEncoder.fit(fitted)
        assert_array_equal(encoder.transform(text), encoder.transform(truths))


@pytest.mark.parametrize("dtype", [None, object, str])
def test_times_with_and_without_a_zone_do_not_mix(dtype):
    naive = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=9, freq="7h")})
    frames = [naive, naive.assign(t=naive["t"].dt.tz_localize("Asia/Tokyo"))]
    frames = [frame.astype(dtype) if dtype else frame for frame in frames]
    for fitted, other in (frames, frames[::-1]):
        encoder = InputEncoder.fit(fitted)
        recorded = from_stored(to_stored(record(encoder, fitted)), encoder.names)
        assert_allclose(encoder.transform(recorded), encoder.transform(fitted))
        with pytest.raises(InputError, match=r"'t' have (a|no) time zone"):
            encoder.transform(other)
    with pytest.raises(InputError, match=r"Row 1 .* no time zone"):
        InputEncoder.fit(pd.concat(frames))


def test_many_columns_in_one_unit_share_a_scale():
    bits = np.random.default_rng(0).random((400, 120)) < np.geomspace(0.02, 0.5, 120)
    X = np.c_[bits, np.arange(400.0)]
    encoded = InputEncoder.fit(X).transform(X)
    assert np.ptp(np.ptp(encoded[:, :120], axis=0)) < 1e-12
    assert np.mean(encoded[:, :120] ** 2) == pytest.approx(1) and encoded[:, 120].std() == pytest.approx(1)
    np.testing.assert_allclose(InputEncoder.fit(X[:, :50]).transform(X[:, :50]).std(axis=0), 1)


def test_a_level_that_an_older_model_spelt_with_a_no_break_space_is_still_known():
    column = CategoryColumn("site", ("New\u00a0York", "Oslo"), (2, 1))
    encoded = column.encode(pl.Series(["New\u00a0York", "New York", " New\u202fYork"]))
    assert not encoded.new_levels
    np.testing.assert_array_equal(encoded.features, column.points[[0, 0, 0]])
