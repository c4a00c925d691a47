"""The rows file beside a model, and updates that lack some or all of the earlier rows."""

import copy
import datetime as dt
import errno
import os
import pickle
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import base, blobs, rmse

import stratagp
from stratagp import DataWarning, DeepGPClassifier, DeepGPRegressor, InputError

X, Y = base(40, seed=2)
NEW, TRUTH = base(1000, seed=3)


@pytest.fixture(scope="module")
def other():
    return DeepGPRegressor(max_steps=20, early_stopping=False).fit(X, Y)


@pytest.fixture
def path(base_model, tmp_path):
    base_model.save(tmp_path / "m.gp")
    return tmp_path / "m.gp"


@pytest.mark.slow
def test_the_model_is_the_same_with_and_without_its_rows(base_model, tmp_path, capsys):
    base_model.save(path := tmp_path / "m.gp")
    assert f"Wrote the training rows to {path}.rows" in capsys.readouterr().err
    whole, bare = stratagp.load(path), stratagp.load(shutil.copy(path, tmp_path / "sent.gp"))
    assert len(whole.rows_.coreset.targets) == 300
    assert bare.rows_.coreset is bare.rows_.held_out is None
    for model in (whole, bare):
        np.testing.assert_array_equal(model.predict(X, return_std=True), base_model.predict(X, return_std=True))
        np.testing.assert_array_equal(model.novelty(X), base_model.novelty(X))
        np.testing.assert_array_equal(model.explain(X[:2]), base_model.explain(X[:2]))
        assert model.summary() == base_model.summary()


@pytest.mark.parametrize(("fault", "words"), [("another's", "rows of another model"), ("cut", "cannot be read")])
def test_a_wrong_rows_file_stops_only_an_update(fault, words, path, other, base_model):
    other.save(path.with_name("other.gp"))
    path.with_name("m.gp.rows").write_bytes(
        path.with_name("other.gp.rows").read_bytes()[: 500 if fault == "cut" else None]
    )
    model = stratagp.load(path)
    np.testing.assert_array_equal(model.predict(X), base_model.predict(X))
    with pytest.raises(InputError, match=words):
        model.partial_fit(X, Y)


def names_in(folder):
    return sorted(each.name for each in folder.iterdir())


def n_rows_of_pair(path):
    """How many rows the model has learnt from, after a check that its own rows lie beside it, and nothing else."""
    model = stratagp.load(path)
    assert not model.rows_.problem
    assert len(model.rows_.coreset or ()) == (0 if model.memory == 0 else model.fitted_.n_rows)
    assert names_in(path.parent) == ["m.gp", "m.gp.rows"][: 1 if model.memory == 0 else 2]
    return model.fitted_.n_rows


@contextmanager
def before_each_file_operation(hook, monkeypatch):
    def hooked(operation):
        return lambda *arguments, **keywords: hook() or operation(*arguments, **keywords)

    with monkeypatch.context() as patches:
        for name in ("open", "chmod", "fsync", "replace", "rename", "unlink"):
            patches.setattr(os, name, hooked(getattr(os, name)))
        yield


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("memory", [None, 0])
@pytest.mark.parametrize("fault", ["kill", KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_save_that_stops_at_any_file_operation_leaves_a_pair_that_updates(
    fault, memory, other, tmp_path, monkeypatch
):
    """A kill leaves the folder as it is at that moment, so a copy of the folder stands for it."""
    old = DeepGPRegressor(max_steps=1).fit(X[:12], Y[:12])
    new, outcomes = copy.copy(other).set_params(memory=memory), {}
    for n_done in count():
        (folder := tmp_path / f"{n_done}").mkdir()
        old.save(folder / "m.gp")
        operations, left = count(), {}

        def stop():
            if next(operations) == n_done:  # noqa: B023
                left.update({each.name: each.read_bytes() for each in folder.iterdir()})  # noqa: B023
                if fault != "kill":
                    raise fault

        with before_each_file_operation(stop, monkeypatch), suppress(KeyboardInterrupt, OSError):
            new.save(folder / "m.gp")
        if not left:
            break
        if fault == "kill":
            (folder := tmp_path / f"{n_done} killed").mkdir()
            for name, content in left.items():
                (folder / name).write_bytes(content)
        outcomes[n_rows_of_pair(folder / "m.gp")] = folder / "m.gp"
    assert n_done >= 8
    assert sorted(outcomes) == [12, 40]
    for n_rows, path in outcomes.items() if fault == "kill" else ():
        stratagp.load(path).set_params(max_steps=1).partial_fit(NEW[:3], TRUTH[:3]).save(path)
        assert n_rows_of_pair(path) == n_rows + 3


def test_saves_and_loads_at_the_same_time_find_a_matching_pair(path, other, base_model):
    def save_and_load(model):
        model.save(path)
        return stratagp.load(path).rows_.problem

    with ThreadPoolExecutor(3) as workers:
        assert not any(workers.map(save_and_load, [other, base_model] * 10))
    assert n_rows_of_pair(path) in (40, 300)


@pytest.mark.parametrize(("locked", "n_rows"), [("m.gp", 300), ("m.gp.rows", 40)])
def test_a_file_that_cannot_be_replaced_costs_neither_the_pair_nor_the_work(locked, n_rows, path, other, monkeypatch):
    def replace(draft, target, rename=os.replace):
        if Path(target).name == locked:
            raise PermissionError(errno.EACCES, "In use", str(draft), None, str(target))
        rename(draft, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError, match=r"new file is .*m \(2\).gp"):
        other.save(path)
    assert [len(stratagp.load(each).rows_.coreset) for each in (path, path.with_name("m (2).gp"))] == [n_rows, 40]


def test_a_save_removes_the_rows_of_the_model_that_it_replaces_and_no_others(path, other):
    stratagp.load(path, rows=False).set_params(verbose=True).save(path)
    assert stratagp.load(path).rows_.coreset
    bare = pickle.loads(pickle.dumps(other))
    bare.save(path)
    assert not path.with_name("m.gp.rows").exists()
    path.with_name("m.gp.rows").write_text("someone's notes")
    bare.save(path)
    with pytest.raises(FileExistsError, match="not a readable rows file"):
        other.save(path)
    assert path.with_name("m.gp.rows").read_text() == "someone's notes"
    assert len(stratagp.load(path.with_name("m (2).gp")).rows_.coreset) == 40


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("way", ["unread", "pickled", "pickled after an update"])
def test_a_model_that_lacks_its_earlier_rows_does_not_replace_them(way, other, tmp_path):
    other.save(path := tmp_path / "m.gp")
    model = stratagp.load(path, rows=way != "unread").set_params(max_steps=1)
    if way == "pickled after an update":
        model.partial_fit(NEW[3:6], TRUTH[3:6])
    model = pickle.loads(pickle.dumps(model)) if "pickled" in way else model
    with pytest.raises(FileExistsError, match=r"updated without them. The new file is .*m \(2\).gp"):
        model.partial_fit(NEW[:3], TRUTH[:3]).save(path)
    assert [len(stratagp.load(each).rows_.coreset) for each in (path, path.with_name("m (2).gp"))] == [40, 3]


def test_rows_whose_model_was_moved_away_are_set_aside(path, other, capsys):
    rows, _ = path.with_name("m.gp.rows").read_bytes(), path.rename(path.with_name("moved.gp"))
    other.save(path)
    assert path.with_name("m (2).gp.rows").read_bytes() == rows
    assert "m (2).gp.rows" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="Links and modes differ elsewhere.")
def test_a_link_stands_for_its_targets_pair(path, other, tmp_path_factory):
    (link := tmp_path_factory.mktemp("links") / "latest.gp").symlink_to(path)
    assert len(stratagp.load(link).rows_.coreset) == 300
    other.save(link)
    assert (link.is_symlink(), names_in(link.parent), n_rows_of_pair(path)) == (True, ["latest.gp"], 40)


@pytest.mark.skipif(os.name != "posix", reason="Links and modes differ elsewhere.")
def test_only_its_owner_can_read_a_new_rows_file(path, other):
    rows = path.with_name("m.gp.rows")
    assert stat.S_IMODE(rows.stat().st_mode) == 0o600
    rows.chmod(0o640)
    other.save(path)
    assert stat.S_IMODE(rows.stat().st_mode) == 0o640


@pytest.mark.parametrize("memory", [0, 25])
def test_lowering_memory_after_a_fit_bounds_the_rows_that_are_saved(memory, path):
    stratagp.load(path).set_params(memory=memory).save(path)
    assert len(stratagp.load(path).rows_.coreset or ()) == memory
    assert path.with_name("m.gp.rows").exists() == bool(memory)


def test_a_save_names_the_inputs_whose_labels_or_values_the_model_lists(tmp_path, capsys):
    rows = np.arange(40)
    frame = pl.DataFrame({"dose": X[:, 0], "patient_id": 731_000 + 7 * (rows // 4), "arm": ["a", "b"] * 20, "lab": "K"})
    DeepGPRegressor(max_steps=1).fit(frame, Y).save(tmp_path / "m.gp")
    assert "lists labels or values of 'patient_id', 'arm', 'lab'." in capsys.readouterr().err


def halves(n_rows):
    x, y = base(n_rows)
    return [(x[side], y[side]) for side in (x[:, 0] < 0, x[:, 0] >= 0)]


def assert_knows_both_halves(model):
    lower, upper = model.predict_distribution(NEW).interval(0.9)
    for side in (NEW[:, 0] < 0, NEW[:, 0] >= 0):
        assert rmse(model.predict(NEW[side]), TRUTH[side]) < 0.125
        assert 0.83 < np.mean(((lower < TRUTH) & (upper > TRUTH))[side]) < 0.96


@pytest.mark.slow
def test_an_update_without_rows_starts_from_the_posterior_and_says_so(tmp_path):
    first, second = halves(200)
    DeepGPRegressor().fit(*first).save(tmp_path / "m.gp")
    (tmp_path / "m.gp.rows").unlink()
    with pytest.warns(DataWarning, match="starts from its posterior"):
        model = stratagp.load(tmp_path / "m.gp").partial_fit(*second)
    assert_knows_both_halves(model)
    assert "200 rows." in model.summary()
    assert model.rows_.marks.share_seen(model.fitted_.encode(first[0])) is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model has no rows file")
@pytest.mark.parametrize("memory", [0, 30])
def test_memory_bounds_only_the_rows_that_are_kept(memory):
    first, second = halves(200)
    model = DeepGPRegressor(memory=memory, random_state=1).fit(*first)
    np.testing.assert_array_equal(
        model.predict(NEW[:20] * [0, 1]), DeepGPRegressor(random_state=1).fit(*first).predict(NEW[:20] * [0, 1])
    )
    assert_knows_both_halves(model.partial_fit(*second))
    assert len(getattr(model.rows_.coreset, "targets", ())) == memory


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::stratagp.DataWarning")
def test_a_classifier_without_rows_remembers_its_classes_beside_a_new_one():
    (x, labels), (new, truth) = blobs(), blobs(1)
    model = DeepGPClassifier(memory=0).fit(x[labels < 2][:80], labels[labels < 2][:80])
    assert model.partial_fit(x[labels == 2][:40], labels[labels == 2][:40]).score(new, truth) > 0.98


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("structure", ["groups", "time"])
def test_an_update_without_rows_keeps_every_kind_of_column(structure):
    (x, f), rows = base(200), np.arange(200)
    salt = np.array(["NaCl", "KCl", None])[rows % 3]
    day = [dt.date(2024, 1, 1) + dt.timedelta(int(row)) for row in rows]
    heat = np.where(rows % 10 == 0, np.nan, 1e6 + 1e3 * x[:, 0])
    frame = pl.DataFrame({"heat": heat, "rate": x[:, 1], "salt": salt.tolist(), "day": day, "site": "north"})
    y, labels = np.where(np.isnan(heat), 5, f) + 2 * (rows % 3), {"groups": rows // 10, "time": rows}[structure]
    model = DeepGPRegressor(memory=0, max_steps=30).fit(frame[:180], y[:180], **{structure: labels[:180]})
    with pytest.raises(InputError, match=f"fitted with `{structure}`"):
        model.partial_fit(frame[180:], y[180:])
    model.partial_fit(frame[180:], y[180:], **{structure: labels[180:]})
    assert [column.kind for column in model.fitted_.inputs.columns] == [
        "number",
        "number",
        "category",
        "date",
        "left out",
    ]
    assert rmse(model.predict(frame), y) < 0.25
