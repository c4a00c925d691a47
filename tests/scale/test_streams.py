"""Tables that are read piece by piece. The pieces are made tiny, so that small files take that path."""

import gzip
import io
import json

import numpy as np
import polars as pl
import pytest
from commanding import run
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import base, blobs, quick_classifier, quick_regressor, rmse, slow, sparse_regressor

from stratagp import DeepGPRegressor, ExactGPRegressor, InputError, TableFiles
from stratagp.objectives import Batch
from stratagp.tables import read_table
from stratagp.tables.formats import reader
from stratagp.tables.streaming import sampling
from stratagp.training import blocks

NEW, NEW_Y = base(1000, seed=1)


@pytest.fixture(autouse=True, scope="module")
def tiny_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "PIECE_BYTES", 4000)
        patch.setattr(reader, "PIECE_CELLS", 600)
        patch.setattr(reader, "MOST_WHOLE_PIECES", 0)
        patch.setattr(sampling, "MOST_ROWS", 500)
        patch.setattr(blocks, "_BLOCK_CELLS", 6000)
        yield


def numbers(n_rows, seed=0):
    x, y = base(n_rows, seed=seed)
    return pl.DataFrame({"dose": x[:, 0], "heat": x[:, 1], "yield": y})


@pytest.mark.parametrize("seed", [0, 1])
def test_the_sample_is_uniform_whatever_seed_the_data_was_drawn_from(seed, tmp_path):
    x = np.random.default_rng(seed).uniform(-2, 2, 3000)
    pl.DataFrame({"x": x, "y": np.sin(x)}).write_parquet(tmp_path / "t.parquet")
    sample = TableFiles(tmp_path).scan().table.frame["x"].to_numpy()
    assert len(sample) == 500
    np.testing.assert_allclose(np.quantile(sample, [0.1, 0.5, 0.9]), [-1.6, 0, 1.6], atol=0.25)


@settings(max_examples=12)
@given(
    piece_bytes=st.integers(300, 900),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    top=st.sampled_from(["", "A title\n\n"]),
    header=st.booleans(),
    zipped=st.booleans(),
)
def test_pieces_hold_what_the_whole_file_does(
    tmp_path_factory, piece_bytes, separator, line_end, encoding, top, header, zipped
):
    notes = ["plain"] * 40 + ['two\nlines, "quoted"', "café", "Total", None] * 5
    text = numbers(60).with_columns(note=pl.Series(notes)).write_csv(separator=separator, include_header=header)
    content = (top + text).replace("\n", line_end).encode(encoding)
    path = tmp_path_factory.mktemp("pieces") / "table.csv"
    path.write_bytes(gzip.compress(content) if zipped else content)
    whole = read_table(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "PIECE_BYTES", piece_bytes)
        parts = list(TableFiles(path).tables(whole.rules))
        scanned = TableFiles(path).scan()
    assert len(parts) > 3
    assert pl.concat([part.frame for part in parts], how="vertical_relaxed").equals(whole.frame)
    assert np.concatenate([part.lines for part in parts]).tolist() == whole.lines.tolist()
    assert scanned.table.frame.equals(whole.frame)


def test_every_block_is_a_fair_sample_of_sorted_rows():
    table = Batch.of(np.arange(5000.0)[:, None], np.arange(5000.0))
    dealt = blocks.Blocks.shuffled((table.take(slice(at, at + 170)) for at in range(0, 5000, 170)), 5000, seed=0)
    loaded = [dealt.load(index) for index in range(dealt.n_blocks)]
    assert dealt.n_blocks > 3
    assert sorted(np.concatenate([block.y[:, 0] for block in loaded])) == list(range(5000))
    np.testing.assert_allclose([block.y.mean() for block in loaded], 2500, atol=30)
    np.testing.assert_allclose([block.weight.sum() for block in loaded], dealt.total_weight)


@pytest.mark.parametrize(
    ("name", "make"),
    [("sorted.parquet", quick_regressor), ("sorted.parquet", sparse_regressor), ("folder", sparse_regressor)],
)
@pytest.mark.slow
def test_a_file_sorted_by_its_target_fits_as_well_as_shuffled_rows_in_memory(tmp_path, name, make):
    table = numbers(4000)
    table.sort("yield").write_parquet(tmp_path / "sorted.parquet", row_group_size=300)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "_SUCCESS").touch()
    for index, part in enumerate(table.sort("yield").iter_slices(1500)):
        part.write_csv(tmp_path / "folder" / f"{index}.csv")
    streamed = make(batch_size=100).fit(tmp_path / name, "yield")
    in_memory = make(batch_size=100).fit(table.drop("yield"), table["yield"])
    scores = [model.predict_distribution(NEW).log_prob(NEW_Y).mean() for model in (streamed, in_memory)]
    assert scores[0] > scores[1] - 0.05
    assert streamed.history_.objective[-1] == pytest.approx(in_memory.history_.objective[-1], abs=0.3)


@pytest.mark.parametrize("make", [quick_regressor, sparse_regressor])
def test_a_short_run_takes_its_rows_from_the_whole_file_with_their_weights(make, tmp_path):
    table = numbers(40_000).sort("dose").with_columns(count=pl.Series(np.arange(40_000) % 2 * 2), spare=1)
    table.with_columns(pl.col("yield") + 5 * (pl.col("count") == 0)).write_parquet(tmp_path / "t.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "PIECE_CELLS", 20_000)
        patch.setattr(blocks, "_BLOCK_CELLS", 60_000)
        model = make(batch_size=100).fit(TableFiles(tmp_path / "t.parquet", drop="spare"), "yield", "count")
    assert list(model.feature_names_in_) == ["dose", "heat"]
    assert rmse(model.predict(NEW), NEW_Y) < 0.13


@pytest.mark.parametrize("n_sampled", [300, slow(1000)], ids=["one expert", "many experts"])
def test_the_default_model_learns_from_the_rows_beyond_its_sample(n_sampled, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", n_sampled)
    monkeypatch.setattr(reader, "PIECE_CELLS", 20_000)
    monkeypatch.setattr(blocks, "_BLOCK_CELLS", 30_000)
    (x, y), f = base(20_000, noise=0.5), base(1000, noise=0, seed=1)[1]
    pl.DataFrame({"dose": x[:, 0], "heat": x[:, 1], "yield": y}).write_parquet(tmp_path / "t.parquet")
    streamed, with_ample_time = (quick_regressor(max_seconds=limit).fit(tmp_path, "yield") for limit in (None, 1e6))
    of_a_sample = quick_regressor().fit(x[:n_sampled], y[:n_sampled])
    assert rmse(streamed.predict(NEW), f) < 0.6 * rmse(of_a_sample.predict(NEW), f)
    np.testing.assert_array_equal(with_ample_time.predict(NEW), streamed.predict(NEW))


@pytest.mark.slow
def test_a_stream_does_not_take_its_groups_offsets_for_the_function(tmp_path, monkeypatch):
    """All rows of a patient have one heat, so a function of the heat could follow the patients' offsets."""
    monkeypatch.setattr(reader, "PIECE_CELLS", 20_000)
    monkeypatch.setattr(blocks, "_BLOCK_CELLS", 12_000)
    generator = np.random.default_rng(0)
    patient, dose = generator.integers(40, size=20_000), generator.uniform(-2, 2, 20_000)
    heat, offset = generator.uniform(-2, 2, 40)[patient], generator.normal(0, 0.5, 40)[patient]
    y = np.sin(2 * dose) + np.sin(heat) + offset + 0.1 * generator.normal(size=20_000)
    table = pl.DataFrame({"dose": dose, "heat": heat, "patient": patient, "yield": y})
    table.write_parquet(tmp_path / "t.parquet")
    streamed = quick_regressor().fit(tmp_path, "yield", groups="patient")
    of_a_sample = quick_regressor().fit(table[:500].drop("yield"), y[:500], groups="patient")
    f = np.sin(2 * NEW[:, 0]) + np.sin(NEW[:, 1])
    assert rmse(streamed.predict(NEW), f) < 1.15 * rmse(of_a_sample.predict(NEW), f)


def test_a_rare_class_and_a_late_column_are_not_missed(tmp_path):
    x, codes = (np.concatenate(part) for part in zip(*map(blobs, range(10)), strict=True))
    kinds = np.array(["a", "b", "c", "rare"])[np.where(np.arange(3000) == 2900, 3, codes)]
    table = pl.DataFrame({"u": x[:, 0], "v": np.where(np.arange(3000) < 500, np.nan, x[:, 1]), "kind": kinds})
    table.fill_nan(None).write_csv(tmp_path / "t.csv")
    with pytest.warns(UserWarning, match="empty cells"):
        model = quick_classifier(batch_size=100).fit(tmp_path / "t.csv", "kind")
    assert model.classes_.tolist() == ["a", "b", "c", "rare"]
    assert model.score(x[:300], kinds[:300]) > 0.97


@pytest.mark.parametrize(
    ("last_file", "message"),
    [
        ("dose,heat,yield\n1,2,3\n1,oops,3\n", r"(In 'b.csv': Line 3|Line 3 of 'b.csv'), column 'heat' holds 'oops'"),
        ("dose,heat,yield\n1,2,3\n1,2\n4,5,6\n", "In 'b.csv': Line 3 has 2 cells"),
        ("dose,warmth,yield\n1,2,3\n", "only some have 'heat', 'warmth'"),
    ],
)
def test_a_fault_deep_in_a_folder_is_named(tmp_path, last_file, message):
    numbers(1000).write_csv(tmp_path / "a.csv")
    (tmp_path / "b.csv").write_text(last_file)
    with pytest.raises(InputError, match=message):
        quick_regressor().fit(tmp_path, "yield")


def test_what_cannot_be_streamed_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no file"):
        quick_regressor().fit(tmp_path, "yield")
    numbers(2000).write_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="needs every row"):
        ExactGPRegressor().fit(tmp_path, "yield")
    with pytest.raises(InputError, match="y must be a column's name"):
        quick_regressor().fit(tmp_path, np.zeros(1000))


@pytest.mark.slow
def test_the_commands_give_the_same_results_piece_by_piece(tmp_path, monkeypatch):
    numbers(2000).write_csv(tmp_path / "train.csv")
    test = numbers(700, 1).with_columns(pl.when(pl.int_range(700) > 200).then("yield"))
    test.write_csv(tmp_path / "test.csv")
    model, data = tmp_path / "m.gp", tmp_path / "test.csv"
    told = run("fit", tmp_path / "train.csv", "--target", "yield", "--out", model, "--inducing", 16, "--max-steps", 160)
    assert "There are 2,000 rows" in told.stderr

    def results():
        run("predict", model, data, "--out", tmp_path / "out.parquet")
        printed = pl.read_csv(io.StringIO(run("predict", model, data).stdout), infer_schema_length=None)
        return printed, pl.read_parquet(tmp_path / "out.parquet"), run("evaluate", model, data, "--json").stdout

    streamed = results()
    monkeypatch.setattr(reader, "MOST_WHOLE_PIECES", 1000)
    whole = results()
    for ours, expected in zip(streamed[:2], whole[:2], strict=True):
        assert (ours.schema, ours.height) == (expected.schema, 700)
        np.testing.assert_allclose(ours.to_numpy(), expected.to_numpy(), rtol=1e-9)
    assert json.loads(streamed[2]) == pytest.approx(json.loads(whole[2]))
    assert "inside the folder" in run("predict", model, tmp_path, "--out", tmp_path / "out.csv", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("spoilt", [np.arange(0, 3000, 100), np.arange(2000, 2030)], ids=["scattered", "in a row"])
def test_a_stream_sets_its_outliers_aside_as_a_whole_table_does(spoilt, tmp_path):
    clean = numbers(3000)
    clean.with_columns(clean["yield"].clone().scatter(spoilt, 9999)).write_csv(tmp_path / "t.csv")
    with pytest.warns(UserWarning, match="set aside in about"):
        model = DeepGPRegressor(effort="quick", max_steps=40).fit(tmp_path, "yield")
    whole = DeepGPRegressor(effort="quick", max_steps=40).fit(clean.drop("yield"), clean["yield"])
    assert rmse(model.predict(NEW), NEW_Y) < 1.1 * rmse(whole.predict(NEW), NEW_Y)
    assert 0.84 < np.mean(np.abs(model.predict_distribution(NEW).cdf(NEW_Y) - 0.5) < 0.45) < 0.96


@pytest.mark.slow
def test_an_update_from_a_stream_of_counts_remembers_the_kept_rows(tmp_path, generator):
    dose, hours = generator.uniform(-2, 2, 1600), generator.uniform(1, 3, 1600)
    table = pl.DataFrame({"dose": dose, "hours": hours, "faults": generator.poisson(5 * hours * np.exp(np.sin(dose)))})
    old = table.filter(dose < 0)[:300]
    table.filter(dose > 0).write_csv(tmp_path / "t.csv")
    model = DeepGPRegressor(exposure="hours", effort="quick", max_steps=40).fit(old.drop("faults"), old["faults"])
    model.partial_fit(tmp_path / "t.csv", "faults")
    assert model.predict(old.drop("faults")).sum() == pytest.approx(old["faults"].sum(), rel=0.1)
