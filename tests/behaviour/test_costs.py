"""A rare class: decisions by cost, sets for each class, and what the explanations and the report say of it."""

import io
import json

import numpy as np
import polars as pl
import pytest
from commanding import MODELS, run
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from samples import quick_classifier
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, precision_recall_curve

import stratagp
from stratagp import InputError, reports
from stratagp.encoding.targets import Labels
from stratagp.fitted.class_sets import class_thresholds, per_class_sets
from stratagp.fitted.costs import cheapest_classes, read_costs
from stratagp.reports.verdict import verdict

COSTS = {"bad": 15}


def loans(n_rows, seed):
    """About 5% are bad, and hardly any is more likely bad than good."""
    generator = np.random.default_rng(seed)
    debt, age = generator.normal(size=(2, n_rows))
    is_bad = generator.random(n_rows) < expit(debt - 3.4)
    return pl.DataFrame({"debt": debt, "age": age}), pl.Series("status", np.where(is_bad, "bad", "good"))


NEW, NEW_Y = loans(2000, 1)
IS_BAD = (NEW_Y == "bad").to_numpy()


@pytest.fixture(scope="module")
def model():
    return quick_classifier(n_layers=1).fit(*loans(1600, 0))


@pytest.fixture(scope="module")
def assessment(model):
    return reports.assess(model, NEW, NEW_Y, costs=COSTS)


@pytest.fixture(scope="module")
def files(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loans")
    model.save(folder / "m.gp")
    NEW.with_columns(NEW_Y)[:400].write_csv(folder / "new.csv")
    return folder / "m.gp", folder / "new.csv"


def mean_cost(predicted, truth):
    return np.mean((predicted != truth) * np.where(truth == "bad", 15, 1))


def test_costs_make_the_mistakes_cheaper(model):
    plain, costed = model.predict(NEW), model.predict(NEW, costs=COSTS)
    assert np.mean(plain[IS_BAD] == "bad") < 0.1 < 0.45 < np.mean(costed[IS_BAD] == "bad")
    assert mean_cost(costed, NEW_Y.to_numpy()) < 0.85 * mean_cost(plain, NEW_Y.to_numpy())


@given(st.integers(0, 2**32 - 1), st.integers(2, 5))
def test_the_chosen_class_has_the_least_expected_cost(seed, n_classes):
    generator = np.random.default_rng(seed)
    chances, costs = generator.dirichlet(np.ones(n_classes), 20), generator.lognormal(size=n_classes)
    by_truth_and_choice = costs[:, None] * (1 - np.eye(n_classes))
    np.testing.assert_array_equal(cheapest_classes(chances, costs), (chances @ by_truth_and_choice).argmin(axis=1))


@pytest.mark.parametrize(
    ("classes", "costs"), [([0, 1], {"1": 3}), ([False, True], {"true": 3}), (["0", "1"], {1: np.int64(3)})]
)
def test_a_class_may_be_named_as_a_file_spells_it(classes, costs):
    assert read_costs(Labels(("y",), np.array(classes)), costs).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"Bda": 2}, "no class.*'bad', 'good'"),
        ({"bad": -1}, "positive"),
        ({"bad": np.nan}, "positive"),
        ([5, 1], "dict"),
    ],
)
def test_bad_costs_are_named(model, costs, message):
    with pytest.raises(InputError, match=message):
        model.predict(NEW, costs=costs)


def test_sets_for_each_class_hold_the_rare_one():
    model = quick_classifier().fit(*loans(1600, 0))
    usual, each = model.predict_set(NEW), model.predict_set(NEW, per_class=True)
    assert usual[IS_BAD, 0].mean() < 0.2
    # The threshold comes from about 40 bad loans.
    assert each[IS_BAD, 0].mean() > 0.82
    assert each[~IS_BAD, 1].mean() == pytest.approx(0.9, abs=0.04)
    assert each.any(axis=1).all()
    assert each[~IS_BAD, 0].mean() < 0.95


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_each_class_is_covered_however_wrong_the_probabilities_are(level):
    generator, coverages = np.random.default_rng(0), []
    for _ in range(100):
        codes = generator.choice(3, 1000, p=[0.9, 0.08, 0.02])
        weights = np.exp(4 * generator.normal(size=(1000, 3)) + 3 * np.eye(3)[codes] - [0, 0, 20])
        chances = weights / weights.sum(axis=1, keepdims=True)
        held = per_class_sets(chances[500:], level, class_thresholds(chances[:500], codes[:500]))
        coverages.append([held[codes[500:] == code, code].mean() for code in range(3)])
    assert np.all(np.mean(coverages, axis=0) > level - 0.02)
    # The last class is never the likeliest, so only its own threshold, from about ten rows, puts it in a set.
    assert np.mean(coverages, axis=0)[2] < level + 0.12


def test_a_model_without_thresholds_says_so():
    model = stratagp.load(MODELS / "default_classifier.gp")
    with pytest.raises(InputError, match="Fit the default model again"):
        model.predict_set(np.zeros((1, model.n_features_in_)), per_class=True)


def test_two_classes_are_explained_by_the_rarer_one(model):
    frame = model.explain(NEW[:5], as_frame=True)
    np.testing.assert_allclose(frame.sum_horizontal(), model.predict_proba(NEW[:5])[:, 0])
    assert frame["average"][0] == pytest.approx(0.05, abs=0.02)


def test_the_commands_agree_with_python(model, files):
    printed = run("predict", *files, "--cost", "bad=15", "--per-class", "--explain").stdout
    got, costed = pl.read_csv(io.StringIO(printed)), model.predict(NEW[:400], costs=COSTS)
    np.testing.assert_array_equal(got["status_predicted"], costed)
    np.testing.assert_array_equal(got["status_set_bad", "status_set_good"], model.predict_set(NEW[:400], 0.9, True))
    assert set(got["status_explained"]) == {"bad"}
    parts = got["status_average", "status_from_debt", "status_from_age"].sum_horizontal()
    np.testing.assert_allclose(parts, got["status_prob_bad"], atol=1e-9)

    scores, truth = json.loads(run("evaluate", *files, "--cost", "bad=15", "--json").stdout), NEW_Y[:400].to_numpy()
    assert scores["mean_cost"] == pytest.approx(mean_cost(costed, truth))
    assert scores["constant_cost"] == pytest.approx(min(mean_cost(label, truth) for label in ("bad", "good")))
    assert scores["accuracy"] == pytest.approx(np.mean(costed == truth))
    assert scores["recall"] == pytest.approx(np.mean(costed[IS_BAD[:400]] == "bad"))
    for flag, message in (("bad", "CLASS=N"), ("bad=x", "a number"), ("worse=2", "no class")):
        assert message in run("predict", *files, "--cost", flag, code=2).stderr


def test_the_report_has_the_rare_classs_pictures(files):
    run("report", *files, "--cost", "bad=15", "--out", page := files[0].with_name("r.html"))
    for text in ("Precision against recall", "Cost against threshold", "At these costs", "with --per-class"):
        assert text in page.read_text()
    assert "what moves the probability of bad" in page.read_text()


def test_the_cost_curve_is_that_of_flagging_by_each_threshold(assessment):
    thresholds, chances = np.array([0, 0.01, 1 / 16, 0.3, 1]), assessment.probabilities[:, 0]
    observed, expected = assessment.costs_by_threshold(0, thresholds)
    is_flagged = chances >= thresholds[:, None]
    np.testing.assert_allclose(
        observed, [mean_cost(np.where(each, "bad", "good"), NEW_Y.to_numpy()) for each in is_flagged]
    )
    np.testing.assert_allclose(expected, np.where(is_flagged, 1 - chances, 15 * chances).mean(axis=1))
    assert expected.argmin() == 2


def test_precision_and_recall_are_scikit_learns(assessment):
    precision, recall, _ = precision_recall_curve(IS_BAD, assessment.probabilities[:, 0])
    drawn = reports.plot_precision_recall(assessment, Figure().subplots()).lines[0].get_xydata() / 100
    assert len(drawn) > 100
    assert np.abs(drawn[:, None] - np.c_[recall, precision]).sum(axis=2).min(axis=1).max() < 1e-9


def test_calibration_has_bins_of_equal_counts(assessment):
    counts, stated, hits = assessment.reliability(0)
    assert (counts.tolist(), hits.sum()) == ([100] * 20, IS_BAD.sum())
    ax = reports.plot_reliability(assessment, Figure().subplots())
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[100 * stated, hits])
    assert "bad" in ax.get_xlabel()


def test_the_confusion_matrix_has_shares_by_row_and_sets_mistakes_apart(model):
    ax = reports.plot_confusion(reports.assess(model, NEW, NEW_Y), Figure().subplots())
    missed = np.sum(model.predict(NEW)[IS_BAD] == "good")
    assert f"{missed / IS_BAD.sum():.0%}\n({missed})" in [text.get_text() for text in ax.texts]
    right, wrong = ax.collections
    assert right.get_array().mask.tolist() == [[False, True], [True, False]]
    assert right.get_cmap().name != wrong.get_cmap().name


def test_the_verdict_notices_that_a_rare_class_has_become_commoner(model):
    rows = np.r_[np.arange(2000), np.flatnonzero(IS_BAD)]
    fair, shifted = (verdict(reports.assess(model, NEW[some], NEW_Y[some])) for some in (rows[:2000], rows))
    assert ["too low" in " ".join(finding.headline for finding in each) for each in (fair, shifted)] == [False, True]


def test_the_summarys_log_losses_are_those_of_new_rows(model):
    [scores], (X, y) = model.fitted_.notes.scores, loans(1600, 0)
    linear = LogisticRegression().fit(X, y).predict_proba(NEW)
    truths = [log_loss(NEW_Y, each) for each in (model.predict_proba(NEW), [[0.05, 0.95]] * 2000, linear)]
    np.testing.assert_allclose([scores.loss.model, scores.loss.constant, scores.loss.linear], truths, atol=0.04)
    assert max(scores.loss.model, scores.loss.linear) < scores.loss.constant - 0.01
    assert "'bad' is rare" in model.summary()
