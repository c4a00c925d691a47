"""Campaigns: context, old runs, shared settings, few ingredients, failures, and results that pass or fail."""

import numpy as np
import pytest
from samples import rmse, slow

from stratagp import InputError, Optimizer
from stratagp.reports import write_study

SQUARE = {"a": (0, 1), "b": (0, 1)}
pytestmark = pytest.mark.filterwarnings("ignore:Little is left")


def hill(point, a=0.3, b=0.7):
    return np.exp(-8 * ((point["a"] - a) ** 2 + (point["b"] - b) ** 2))


def random_points(count, seed=0, **given):
    return [{"a": a, "b": b} | given for a, b in np.random.default_rng(seed).random((count, 2))]


def rounds(optimizer, measure, n_rounds, size, **arguments):
    for _ in range(n_rounds):
        points = optimizer.ask(size, **arguments)
        optimizer.tell(points, [*map(measure, points)])
    return optimizer


@pytest.mark.parametrize(
    ("old_peak", "least"), [((0.35, 0.65), 54), slow((0.9, 0.1), 50)], ids=["related", "unrelated"]
)
def test_an_old_campaign_helps_or_does_no_harm(old_peak, least):
    optimizer = Optimizer(SQUARE | {"substrate": ["old", "new"]}, "maximize")
    optimizer.tell(old := random_points(25, substrate="old"), [60 + 35 * hill(point, *old_peak) for point in old])
    rounds(optimizer, lambda point: 55 * hill(point), 1, 3, fixed={"substrate": "new"})
    assert not optimizer.little_is_left and not optimizer.is_outlier.any()
    rounds(optimizer, lambda point: 55 * hill(point), 2 if least == 54 else 5, 3, fixed={"substrate": "new"})
    (point, value), best = optimizer.recommend(), optimizer.best
    assert point["substrate"] == best[0]["substrate"] == "new"
    assert best[1] > least and value == pytest.approx(55 * hill(point), abs=2)
    assert optimizer.recommend(fixed={"substrate": "old"})[1] > 85


def test_candidates_or_a_list_of_one_level_fix_it_too():
    old, pool = random_points(12, substrate="old"), random_points(50, 1, substrate="new")
    for levels, candidates in ((["new"], None), (["old", "new"], pool)):
        optimizer = Optimizer(SQUARE | {"substrate": levels}, "maximize", model="exact")
        optimizer.tell(old, [*map(hill, old)])
        assert optimizer.ask(1, candidates)[0]["substrate"] == optimizer.recommend()[0]["substrate"] == "new"


def test_ranges_and_fixed_values_never_change_the_model():
    points = [point | {"RH": 20 + 2 * run} for run, point in enumerate(random_points(30))]
    new, means = random_points(20, 1, RH=75), []
    for humidity, fixed in (((20, 80), None), ((74.5, 75.5), None), ((75, 75), None), ((0, 100), {"RH": 75})):
        optimizer = Optimizer(SQUARE | {"RH": humidity}, "maximize", model="exact")
        optimizer.tell(points, [50 * hill(point) + point["RH"] / 2 for point in points])
        [chosen] = optimizer.ask(fixed=fixed)
        assert humidity == (20, 80) or abs(chosen["RH"] - 75) <= 0.5 >= abs(optimizer.recommend()[0]["RH"] - 75)
        means.append(optimizer.predict_distribution(new).mean)
    np.testing.assert_array_equal(means, [means[0]] * 4)
    assert rmse(means[0], np.array([50 * hill(point) + 37.5 for point in new])) < 5


@pytest.mark.slow
def test_the_search_fails_less_often_than_chance_and_still_nears_the_edge():
    def outcome(seed):
        optimizer = Optimizer(SQUARE, "maximize", random_state=seed)
        rounds(optimizer, lambda p: "failed" if p["a"] > 2 / 3 else hill(p, 0.8, 0.5), 8, 4)
        inside, beyond = optimizer.chance_of_failure([{"a": 0.2, "b": 0.5}, {"a": 0.9, "b": 0.5}])
        assert inside < 0.25 and beyond > 0.6
        return np.isnan(optimizer.results[8:]).sum(), optimizer.best[1]

    n_failed, best = np.mean([outcome(seed) for seed in range(3)], axis=0)
    # At random 8 would fail, and the best would be 0.73 of a possible 0.867.
    assert n_failed < 7 and best > 0.8


@pytest.mark.parametrize(
    ("limit", "words"),
    [((1, None), (0, 1)), ("yes", ("No", "YES")), ("clear", ("hazy", "clear")), (False, (True, False))],
)
def test_a_sure_pass_has_a_chance_near_one(limit, words):
    optimizer, points = Optimizer(SQUARE, {"y": "maximize"}, limits={"ok": limit}), random_points(30)
    optimizer.tell(points, [{"y": p["a"] + p["b"], "ok": words[int(p["a"] < 0.6)]} for p in points])
    sure, hopeless = optimizer.chance_of_limits([{"a": 0.2, "b": 0.5}, {"a": 0.9, "b": 0.5}])
    assert sure > 0.95 and hopeless < 0.1
    assert optimizer.ask()[0]["a"] < 0.75 and optimizer.best[0]["a"] < 0.6


def test_predictions_keep_to_the_range_that_is_given_or_shown():
    points, new = random_points(8, 3), random_points(200, 4)
    optimizer = Optimizer(SQUARE, {"yield": "maximize", "impurity": "minimize"}, result_ranges={"yield": (0, 100)})
    optimizer.tell(points, [{"yield": 99 * hill(p) ** 0.5, "impurity": 40 * p["a"] ** 4} for p in points])
    low, high = optimizer.predict_distribution(new).interval()
    impurity = optimizer.predict_distribution(new, "impurity")
    assert low.min() >= 0 and high.max() == 100 and impurity.interval()[0].min() == 0
    with pytest.raises(InputError, match="101 lies outside its range"):
        optimizer.tell(new[0], {"yield": 101, "impurity": 1})


def test_a_recommendation_obeys_rules_that_the_runs_did_not():
    optimizer = Optimizer(SQUARE, "maximize", constraints=["a + b <= 1"], steps={"a": 0.1, "b": 0.1}, model="exact")
    optimizer.tell(points := random_points(14), [p["a"] + p["b"] for p in points])
    tenths = 10 * np.array([*optimizer.recommend()[0].values()])
    assert tenths.sum() == pytest.approx(10) and tenths == pytest.approx(tenths.round())


def test_equal_results_are_no_reason_to_stop():
    optimizer = rounds(Optimizer(SQUARE, "maximize"), lambda _: 0, 5, 4)
    assert optimizer.expected_gain is None and not optimizer.little_is_left


@pytest.mark.slow
def test_a_batch_shares_its_oven_and_uses_two_additives_in_a_mixture():
    parts = [*"abcdef"]
    rules = {
        "constraints": ["count(a, b, c, d, e) <= 2", " + ".join(parts) + " == 1"],
        "same_in_batch": ["oven", "gas"],
    }
    space = dict.fromkeys(parts, (0, 1)) | {"oven": (80, 160), "gas": ["air", "argon"]}
    optimizer = Optimizer(space, {"y": "maximize", "cost": "minimize"}, steps=dict.fromkeys(parts, 0.05), **rules)
    rounds(optimizer, lambda p: {"y": p["b"] + p["d"] - abs(p["oven"] - 130) / 99, "cost": 3 * p["b"] + p["d"]}, 5, 4)
    runs = [point for point, _ in optimizer.runs]
    assert [len({(p["oven"], p["gas"]) for p in runs[first : first + 4]}) for first in range(0, 20, 4)] == [1] * 5
    assert all(sum(p[n] > 0 for n in "abcde") <= 2 and sum(round(20 * p[n]) for n in parts) == 20 for p in runs)
    assert max(point["d"] for point in runs[12:]) > 0.9


def test_a_batch_of_candidates_shares_a_setting_that_has_enough_of_them():
    pool = random_points(2, oven=100) + random_points(4, 1, oven=120)
    optimizer = Optimizer(SQUARE | {"oven": (80, 160)}, same_in_batch=["oven"])
    assert {point["oven"] for point in optimizer.ask(3, pool)} == {120}
    with pytest.raises(InputError, match=r"only 2 .* same setting"):
        optimizer.ask(3, pool)


@pytest.mark.parametrize(
    ("arguments", "fixed", "message"),
    [
        ({"constraints": ["count(a, b) <= 1", "a + b >= 1.5"]}, None, "No point within the bounds obeys"),
        ({"constraints": ["count(a, b) >= 3"]}, None, "No point"),
        ({"constraints": ["count(a, a) <= 1"]}, None, "each once"),
        ({"constraints": ["count(a) + b <= 1"]}, None, "not linear"),
        ({"constraints": ["a + b <= 0.5"]}, {"a": 0.9}, "and fixed values obeys"),
        ({"same_in_batch": ["c"]}, None, "same_in_batch must name inputs"),
        ({}, {"aa": 1}, "Did you mean 'a'"),
        ({}, {"a": "wet"}, "must be a finite number"),
    ],
)
def test_what_nothing_can_satisfy_is_refused_at_once(arguments, fixed, message):
    with pytest.raises(InputError, match=message):
        Optimizer(SQUARE, **arguments).ask(fixed=fixed)


@pytest.mark.slow
def test_the_report_doubts_a_best_run_that_barely_passed(tmp_path):
    points = [*random_points(24), {"a": 0.55, "b": 1.0}]
    noise = np.r_[0.15 * np.random.default_rng(0).normal(size=24), -0.21]
    optimizer = Optimizer(SQUARE, {"y": "maximize"}, limits={"impurity": (None, 2)})
    optimizer.tell(
        points, [{"y": p["a"] + p["b"], "impurity": 4 * p["a"] + e} for p, e in zip(points, noise, strict=True)]
    )
    write_study(optimizer, tmp_path / "study.html")
    page = (tmp_path / "study.html").read_text(encoding="utf-8")
    assert optimizer.best[0] == points[-1] != optimizer.recommend()[0]
    assert optimizer.chance_of_limits(points[-1]) < 0.3
    assert all(words in page for words in ("may not pass again", "recommended recipe", "matter most", "Effect of a"))
