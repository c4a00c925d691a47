"""Files that the release wrote go on working."""

import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
import write_format_2 as format_2
import write_format_2_stacks as stacks
import write_format_3 as format_3
import write_format_3_runs as runs
import write_format_4 as format_4
import write_format_4_study as study
from commanding import run as command
from exporting import assert_same_numbers
from safetensors import safe_open
from samples import slow
from sklearn.base import clone
from write_fixtures import FOLDER, MODELS, predictions, run, sales, table

from stratagp import Checkpoint, InputError, load, reports
from stratagp.core.stored_parts import MODULE_OF_PART
from stratagp.models import Stack

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
EXPECTED_2 = json.loads((format_2.FOLDER / "expected.json").read_text())
EXPECTED_STACKS = json.loads((format_2.FOLDER / "expected_stacks.json").read_text())
EXPECTED_3 = json.loads((format_3.FOLDER / "expected.json").read_text())
EXPECTED_RUNS = json.loads((format_3.FOLDER / "expected_runs.json").read_text())
EXPECTED_4 = json.loads((format_4.FOLDER / "expected.json").read_text())
BEGAN_ANEW = "The checkpoint held an earlier version's default model, so training began anew."
# One lives only inside a prediction, and the other is a base class.
NEVER_STORED = {"DiagonalForm", "Linked"}


@pytest.fixture(params=["as released", "saved again"])
def path_of(request, tmp_path):
    def path(name):
        if request.param == "as released":
            return FOLDER / f"{name}.gp"
        load(FOLDER / f"{name}.gp").save(tmp_path / "again.gp")
        return tmp_path / "again.gp"

    return path


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_as_it_did(name, path_of):
    model, (original, target) = load(path_of(name)), MODELS[name]
    assert type(model) is type(original)
    np.testing.assert_allclose(predictions(model, table(target, 100, 4)[0]), EXPECTED[name], rtol=1e-7, atol=1e-10)


def test_the_default_regressor_reads_and_predicts_as_it_did(path_of, tmp_path):
    path = path_of("default_regressor")
    # Only the stored rules say that -999 is no area.
    (tmp_path / "later.csv").write_text(sales(3, 4))
    command("predict", path, tmp_path / "later.csv", "--out", tmp_path / "out.parquet")
    predicted = pl.read_parquet(tmp_path / "out.parquet")
    for column, expected in EXPECTED["default_regressor"].items():
        np.testing.assert_allclose(predicted[column], expected, rtol=1e-7)
    assert list(load(path).logged_) == ["price"]


def test_the_default_regressor_updates(tmp_path):
    (tmp_path / "new.csv").write_text(sales(47, 12))
    (tmp_path / "test.csv").write_text(sales(60, 30))
    command(
        "update", FOLDER / "default_regressor.gp", tmp_path / "new.csv", "--out", tmp_path / "m.gp", "--max-steps", 200
    )
    before, after = (
        json.loads(command("evaluate", path, tmp_path / "test.csv", "--json").stdout)["log_likelihood"]
        for path in (FOLDER / "default_regressor.gp", tmp_path / "m.gp")
    )
    assert after != before
    assert after > before - 0.3


@pytest.mark.parametrize("name", ["default_classifier", "heteroscedastic", "poisson", "negative_binomial", "robustmax"])
def test_a_deep_model_learns_from_more_rows(name):
    model, rows = load(FOLDER / f"{name}.gp"), table(MODELS[name][1], 100)
    before = np.array(predictions(model, rows[0]))
    model.set_params(max_steps=100).partial_fit(*rows)
    assert not np.allclose(predictions(model, rows[0]), before, atol=1e-3)
    assert min(model.score(*rows), model.score(*table(MODELS[name][1]))) > 0.6


def copied(path, folder):
    shutil.copy(path, (checkpoint := Checkpoint(folder, resume=True)).path)
    return checkpoint


@pytest.mark.parametrize(("folder", "expected"), [(FOLDER, EXPECTED), (format_2.FOLDER, EXPECTED_2)], ids=["1", "2"])
def test_a_sparse_checkpoint_is_resumed(folder, expected, tmp_path):
    predicted, history = run("continued", copied(folder / "continued.checkpoint", tmp_path))
    assert "Resumed from step 60." in history.events
    assert history.objective[:60:10] == expected["continued"]["objective"]
    # The later steps depend on the processor and the number of devices.
    np.testing.assert_allclose(predicted, expected["continued"]["predictions"], atol=0.05)


@pytest.mark.parametrize(
    ("folder", "name"), [(FOLDER, "classifier"), (FOLDER, "regressor"), (format_2.FOLDER, "regressor")]
)
def test_a_default_checkpoint_of_format_1_or_2_finishes_with_todays_model(folder, name, tmp_path):
    predicted, history = run(name, copied(folder / f"{name}.checkpoint", tmp_path))
    assert history.events == [BEGAN_ANEW]
    assert predicted == run(name, None)[0]


@pytest.mark.parametrize("name", ["sparse", "sparse_with_gaps"])
def test_a_sparse_checkpoint_of_format_3_is_resumed(name, tmp_path):
    model = runs.run(name, copied(format_3.FOLDER / f"{name}.checkpoint", tmp_path))
    expected = EXPECTED_RUNS[f"{name}.checkpoint"]
    assert "Resumed from step 20." in model.history_.events
    assert model.history_.objective[:20:5] == expected["objective"]
    # Training ends where the release's did. The error bars are calibrated afterwards, in today's way.
    (mean, std, *_), (old_mean, old_std, *_) = predictions(model, runs.NEW_ROWS), expected["predictions"]
    np.testing.assert_allclose(mean, old_mean, atol=0.05)
    assert np.mean(std) == pytest.approx(np.mean(old_std), abs=0.05)


@pytest.mark.parametrize("name", ["default", "default_with_gaps", "sparse_lead"])
def test_a_default_checkpoint_of_format_3_finishes_with_todays_model(name, tmp_path):
    checkpoint = copied(format_3.FOLDER / f"{name}.checkpoint", tmp_path)
    with pytest.raises(InputError, match="random_state was 0"):
        clone(runs.RUNS[name]).set_params(random_state=1).fit(*runs.rows_of(name), checkpoint=checkpoint)
    model = runs.run(name, checkpoint)
    assert (type(model.model_), model.history_.events) == (Stack, [BEGAN_ANEW])
    assert predictions(model, runs.NEW_ROWS) == predictions(runs.run(name, None), runs.NEW_ROWS)


@pytest.mark.parametrize("name", ["cycle", "cliff", "maps", "emulator", "curves"])
def test_a_model_of_format_2_predicts_as_it_did(name):
    model, x = load(format_2.FOLDER / f"{name}.gp"), format_2.table(name, 3000, 3)[0]
    np.testing.assert_allclose(predictions(model, x), EXPECTED_2[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", stacks.NAMES)
def test_a_stack_of_format_2_predicts_as_it_did_also_when_saved_again(name, tmp_path):
    load(format_2.FOLDER / f"{name}.gp").save(tmp_path / "again.gp")
    for model in map(load, (format_2.FOLDER / f"{name}.gp", tmp_path / "again.gp")):
        np.testing.assert_allclose(
            predictions(model, stacks.new_rows(name)), EXPECTED_STACKS[name], rtol=1e-4, atol=1e-5
        )
        assert "Chosen" in model.summary()


@pytest.mark.parametrize("name", [*stacks.NAMES[:-1], slow(stacks.NAMES[-1])])
def test_a_stack_of_format_2_updates(name):
    model, (X, y, extras) = load(format_2.FOLDER / f"{name}.gp"), stacks.table(name, 100, 12)
    n_seen, (old, old_y, old_extras) = model.rows_.coreset.n_seen, stacks.table(name, n_rows=28)
    assert model.partial_fit(X, y, **extras).rows_.coreset.n_seen == n_seen + 12
    is_costly = old_extras.get("fidelity", np.ones(28)) > 0
    # A group's offset is no part of a prediction, and nor is the noise in a label that is repeated.
    # The rule that made the labels gets 0.75 of them right, and the commonest class 0.39.
    least = {"groups": 0.3, "repeated_labels": 0.65}.get(name, 0.85)
    assert model.score(old.filter(is_costly), old_y[is_costly]) > least


# These phrases of a format 3 summary have been reworded since. Each maps to its present form.
REWORDED = {
    "is modelled through a logarithm or a logit": "is skewed, so the model works on its logarithm after a shift",
    "and a short memory": "and autocorrelation",
}


@pytest.mark.parametrize(
    "name", [slow(name) if name in ("cliff", "sparse_lead") else name for name in EXPECTED_RUNS if "." not in name]
)
def test_a_model_of_format_3_answers_every_question_as_it_did(name):
    answers = runs.answers(load(format_3.FOLDER / f"{name}.gp"), runs.new_rows(name))
    assert answers.keys() == EXPECTED_RUNS[name].keys()
    for question, expected in EXPECTED_RUNS[name].items():
        if isinstance(expected, list):
            np.testing.assert_allclose(answers[question], expected, rtol=1e-4, atol=1e-5, err_msg=question)
        elif question == "summary":
            for old, new in REWORDED.items():
                expected = expected.replace(old, new)
            assert answers[question] == expected
        else:
            assert answers[question] == expected


@pytest.mark.parametrize("name", ["branches", *map(slow, ["sparse_lead", "cycle", "codes", "claims", "forecast"])])
def test_a_stack_of_format_3_is_exported_and_reported_on(name, tmp_path):
    model = load(format_3.FOLDER / f"{name}.gp")
    X, y = runs.rows_of(name, 100)[:2] if name in runs.STACKS else format_3.table(name, 100, 20)
    assert_same_numbers(model, tmp_path / "m.onnx", X)
    reports.write_report(reports.assess(model, X, y), tmp_path / "report.html")
    assert "The mean is" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", runs.STACKS)
def test_a_stack_of_format_3_updates_to_todays_model(name):
    model, (X, y, _) = load(format_3.FOLDER / f"{name}.gp"), runs.rows_of(name, 100)
    n_seen = model.rows_.coreset.n_seen
    model.set_params(effort="quick").partial_fit(X, y)
    assert isinstance(model.model_, Stack)
    assert model.rows_.coreset.n_seen == n_seen + len(y)
    X, y, _ = runs.rows_of(name, 200)
    assert np.mean(np.abs(model.predict_distribution(X).cdf(y) - 0.5) < 0.45) > 0.75


@pytest.mark.parametrize("name", format_3.NAMES)
def test_a_model_of_format_3_predicts_as_it_did(name):
    model, x = load(format_3.FOLDER / f"{name}.gp"), format_3.table(name, 3000, 3)[0]
    np.testing.assert_allclose(predictions(model, x), EXPECTED_3[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", format_3.NAMES)
def test_a_model_of_format_3_keeps_its_rows_when_saved_again(name, tmp_path):
    for path in format_3.FOLDER.glob(f"{name}.gp*"):
        shutil.copy(path, tmp_path)
    n_results = np.sum(
        np.asarray(format_3.table(name, n_rows=format_3.NAMES[name][1])[1]).astype(str) != "failed", axis=0
    ).max()
    for reads_rows in (False, True):
        load(tmp_path / f"{name}.gp", rows=reads_rows).save(tmp_path / f"{name}.gp")
        assert len(load(tmp_path / f"{name}.gp").rows_.coreset) == n_results


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["cycle", "maps", "emulator", "claims", "angles", "chances"])
def test_a_model_of_format_3_updates_as_one_fit_to_all_rows(name):
    (estimator, n_rows), new = format_3.NAMES[name], format_3.table(name, 3000, 20)[0]
    X, y = format_3.table(name, n_rows=n_rows + 8)
    model, refit = load(format_3.FOLDER / f"{name}.gp").partial_fit(X[n_rows:], y[n_rows:]), clone(estimator).fit(X, y)
    if name == "emulator":
        # Its rows file had no failed runs, so they come from the model.
        np.testing.assert_allclose(model.chance_of_failure(new), refit.chance_of_failure(new), atol=0.02)
    assert np.mean(np.isclose(model.predict(new), refit.predict(new), rtol=0.02, atol=0.05)) >= 0.9


def test_a_study_of_format_4_predicts_as_it_did():
    model, expected = load(study.FOLDER / "study.gp"), json.loads((study.FOLDER / "expected_study.json").read_text())
    np.testing.assert_allclose(predictions(model, study.NEW), expected, rtol=1e-6)
    assert model.fitted_.study.limits == {"clear": [1, None]}


@pytest.mark.parametrize("name", [*format_4.NAMES, *format_4.SAVED_AGAIN])
def test_a_model_of_format_4_predicts_as_it_did(name):
    model = load(format_4.FOLDER / f"{name}.gp")
    np.testing.assert_allclose(predictions(model, format_4.new_rows(name)), EXPECTED_4[name], rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["maps", *map(slow, ["cycle", "claims"])])
def test_a_model_of_format_4_updates_as_one_fit_to_all_rows(name):
    (estimator, n_rows), new = format_4.NAMES[name], format_4.new_rows(name)
    X, y = format_4.table(name, n_rows=n_rows + 8)
    model, refit = load(format_4.FOLDER / f"{name}.gp").partial_fit(X[n_rows:], y[n_rows:]), clone(estimator).fit(X, y)
    np.testing.assert_allclose(predictions(model, new), predictions(refit, new), rtol=1e-3, atol=1e-3)


def test_a_checkpoint_of_format_4_is_resumed(tmp_path):
    model, expected = (
        format_4.run(copied(format_4.FOLDER / "default.checkpoint", tmp_path)),
        EXPECTED_4["default.checkpoint"],
    )
    assert model.history_.events == ["Resumed from step 50."]
    assert model.history_.objective[:50:10] == expected["objective"]
    np.testing.assert_allclose(predictions(model, format_4.new_rows("groups")), expected["predictions"], atol=0.05)


def test_every_storable_class_is_in_a_fixture():
    stored = set()
    for path in FOLDER.parent.rglob("*"):
        if path.suffix in (".gp", ".checkpoint", ".safetensors"):
            with safe_open(path, "numpy") as file:
                stored |= set(
                    re.findall(
                        r'"part": "(\w+)"',
                        file.metadata().get("description") or file.get_tensor("description").tobytes().decode(),
                    )
                )
    assert set(MODULE_OF_PART) - stored == NEVER_STORED
