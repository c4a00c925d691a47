"""The recommended recipe: its interval, its search, tolerances and windows, and the slips that could mislead it."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import slow
from scipy import stats

from stratagp import InputError, Optimizer
from stratagp.decisions.checking import cross_fit

SQUARE = {"a": (0, 1), "b": (0, 1)}
pytestmark = pytest.mark.filterwarnings("ignore:Little is left")


def told(x, y, space=None, goal="maximize", **rules):
    space = space or {f"x{place}": (0, 1) for place in range(x.shape[1])}
    optimizer = Optimizer(space, goal, **rules)
    optimizer.tell([dict(zip(space, row, strict=True)) for row in np.asarray(x).tolist()], y)
    return optimizer


def uniform(count, width, seed=0):
    return np.random.default_rng([seed, 7]).random((count, width))


def noise(count, seed=0):
    return np.random.default_rng([seed, 8]).normal(size=count)


def two_effects(x):
    return 60 + 15 * x[..., 0] - 40 * (x[..., 1] - 0.5) ** 2


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 18, 40])
def test_the_interval_of_a_recipe_holds_its_repeats(count):
    def judged(seed):
        optimizer = told(x := uniform(count, 6, seed), two_effects(x) + 4 * noise(count, seed))
        point = optimizer.recommend()[0]
        low, high = np.ravel(optimizer.predict_distribution(point).interval())
        repeats = stats.norm(two_effects(np.array([*point.values()])), 4)
        return repeats.cdf(high) - repeats.cdf(low), (high - low) / np.ptp(repeats.interval(0.95))

    held, width = np.mean([judged(seed) for seed in range(24)], axis=0)
    assert 0.88 < held < 0.99 and width < 2


@pytest.mark.slow
def test_an_effect_is_claimed_where_there_is_one_and_seldom_in_noise():
    def checked(seed, size):
        x = uniform(18, 6, seed)
        return cross_fit(told(x, 50 + size * two_effects(x) + 5 * noise(18, seed), model="exact").history, 0, 0.95)

    in_noise = [checked(seed, 0) for seed in range(10)]
    assert sum(check.shows_effect for check in in_noise) <= 1
    assert np.mean([check.explained for check in in_noise]) < 0
    assert all(checked(seed, 4).shows_effect for seed in range(2))


@pytest.mark.slow
def test_a_held_out_prediction_does_not_depend_on_its_own_result():
    x, y = uniform(8, 2), 3 * uniform(8, 2)[:, 0] + 0.5 * noise(8)
    first, second = (cross_fit(told(x, y + change * (np.arange(8) == 3)).history, 0, 0.95) for change in (0, 0.5))
    assert (first.mean[3], first.upper[3]) == (second.mean[3], second.upper[3]) and first.mean[0] != second.mean[0]


@pytest.mark.parametrize(("reach", "std"), [(1.68, 0), (1, 1), slow(1.68, 1), slow(1, 0)])
def test_the_recipe_of_a_central_composite_design_lies_between_its_runs(reach, std):
    def response(x):
        return 90 - 12 * np.sum((x - np.array([0.5, -0.5, 0.5])) ** 2, axis=-1)

    x = np.vstack([[*itertools.product((-1, 1), repeat=3)], reach * np.eye(3), -reach * np.eye(3), np.zeros((3, 3))])
    point, value = told(x, response(x) + std * noise(17), dict.fromkeys("abc", (-reach, reach))).recommend()
    assert response(np.array([*point.values()])) > 88 and value == pytest.approx(90, abs=2)


def test_with_candidates_the_recipe_is_one_of_them():
    optimizer = told(x := uniform(12, 2), x.sum(axis=1), SQUARE, model="exact")
    optimizer.ask(1, [{"a": 0.95, "b": 0.97}, {"a": 0.1, "b": 0.2}])
    assert optimizer.recommend()[0] == {"a": 0.95, "b": 0.97}


def peaks(x):
    return 10 * np.exp(-(((x - 0.2) / 0.03) ** 2) / 2) + 7 * np.exp(-(((x - 0.7) / 0.15) ** 2) / 2)


@pytest.mark.parametrize("acquisition", ["ei", slow("thompson")])
def test_a_tolerant_recipe_is_on_the_broad_peak(acquisition):
    x = np.linspace(0, 1, 41)[:, None] + 0.004
    exact, tolerant = (
        told(x, peaks(x[:, 0]) + 0.1 * noise(41), tolerances=tolerances, acquisition=acquisition)
        for tolerances in (None, {"x0": 0.06})
    )
    assert exact.recommend()[0]["x0"] == pytest.approx(0.2, abs=0.02)
    assert tolerant.recommend()[0]["x0"] == pytest.approx(0.7, abs=0.05)
    assert tolerant.ask()[0]["x0"] == pytest.approx(0.7, abs=0.12)


@pytest.mark.slow
def test_a_value_is_reached_where_the_slope_is_gentle():
    x = np.linspace(0, 1, 25)[:, None]
    optimizer = told(x, np.interp(x[:, 0], [0, 0.2, 1], [0, 10, 3]), goal=5.0, tolerances={"x0": 0.03})
    assert optimizer.recommend()[0]["x0"] == pytest.approx(0.77, abs=0.03)


def limited(std=0.05, **rules):
    x = uniform(24, 3)
    results = [{"y": a + b - (c - 0.5) ** 2, "z": a + b + std * e} for (a, b, c), e in zip(x, noise(24), strict=True)]
    return told(x, results, dict.fromkeys("abc", (0, 1)), {"y": "maximize"}, model="exact", **rules)


@pytest.mark.parametrize("wander", [0, slow(0.05)])
def test_the_limits_hold_within_a_window(wander):
    optimizer = limited(limits={"z": (0.6, 1.3)}, tolerances={"a": wander})
    (recipe, _), window = optimizer.recommend(), optimizer.window()
    assert all(low <= recipe[name] <= high for name, (low, high) in window.items())
    least, most = np.add(window["a"], window["b"])
    runs = stats.norm(np.linspace(least, most, 50), np.hypot(0.05, wander))
    chances = runs.cdf(1.3) - runs.cdf(0.6)
    # At a corner the chance is 95% by the model, whose own error there may go either way.
    assert chances.mean() > 0.95 and chances.min() > 0.8
    # The true window is 0.54 wide in a + b, or 0.47 as `a` wanders, and c does not matter.
    assert most - least > 0.3 and np.ptp(window["c"]) > 0.4


@pytest.mark.slow
def test_a_window_keeps_to_steps_levels_and_a_mixture():
    space = dict.fromkeys("abc", (0, 1)) | {"gas": ["air", "argon", "steam"], "n": range(1, 10)}
    rules = {"limits": {"z": (None, 0.5)}, "constraints": ["a + b + c == 1"], "steps": {"a": 0.05}}
    optimizer = Optimizer(space, {"y": "maximize"}, tolerances={"b": 0.01}, **rules)
    points = optimizer.ask(24)
    optimizer.tell(points, [{"y": p["a"] + p["b"] / 3, "z": p["a"] + (p["gas"] == "steam")} for p in points])
    window = optimizer.window()
    assert window["gas"] == ["air", "argon"] and window["n"] == (1, 9)
    assert window["a"][0] < 0.3 and window["a"][1] in (0.4, 0.45)


def test_a_window_that_cannot_be_given_is_refused():
    with pytest.raises(InputError, match="needs limits"):
        told(x := uniform(8, 2), x[:, 0]).window()
    with pytest.raises(InputError, match=r"no window at 95% yet: .* chance of [1-6]\d%"):
        limited(0.1, limits={"z": (0.95, 1.05)}).window()
    for tolerances, message in [
        ({"gas": 1}, "holds categories"),
        ({"a": -1}, "zero or more"),
        ({"c": 1}, "name inputs"),
    ]:
        with pytest.raises(InputError, match=message):
            Optimizer(SQUARE | {"gas": ["air", "argon"]}, tolerances=tolerances)


def test_a_failure_counts_although_another_result_was_noted():
    x = uniform(24, 2)
    results = [{"strength": "failed" if a > 0.6 else 10 * a + b, "clear": "yes"} for a, b in x]
    optimizer = told(x, results, SQUARE, {"strength": "maximize"}, limits={"clear": "yes"}, model="exact")
    optimizer = pickle.loads(pickle.dumps(optimizer))
    assert max(point["a"] for point in [*optimizer.ask(3), optimizer.recommend()[0]]) < 0.65
    assert optimizer.chance_of_failure({"a": 0.9, "b": 0.5}) > 0.7


def cured(oven, b):
    return 10 - ((oven - 110) / 20) ** 2 + b


@pytest.mark.parametrize("slip", [1250, 12.5, -999])
def test_a_lone_far_input_does_not_bend_the_model(slip):
    x, space = uniform(14, 2) * [80, 1] + [80, 0], {"oven": (80, 160), "b": (0, 1)}
    y = cured(*x.T) + 0.1 * noise(14)
    clean, slipped = told(x, y, space, model="exact"), told(np.r_[x, [[slip, 1]]], [*y, 11], space, model="exact")
    assert slipped.history.far_inputs.nonzero() == ([14], [0]) and slipped.best == clean.best
    assert slipped.recommend() == clean.recommend() and slipped.chance_of_failure(clean.best[0]) == 0


def test_runs_that_lie_together_outside_the_bounds_still_count():
    x = np.r_[uniform(8, 2), uniform(4, 2, 1) + np.array([4, 0]), [[-0.5, 0.5]]]
    assert not told(x, x[:, 1]).history.is_misplaced.any()


@pytest.mark.parametrize(("goal", "is_real"), [("maximize", False), ("maximize", True), slow("minimize", False)])
def test_a_lone_great_result_is_repeated_before_it_is_trusted(goal, is_real):
    x, sign = uniform(14, 2), 1 if goal == "maximize" else -1
    x[5], y = (0.1, 0.5), 8 + 4 * np.r_[x[:5, 0], 0.1, x[6:, 0]] + 0.3 * noise(14)
    optimizer = told(x, sign * np.where(np.arange(14) == 5, 94, y), SQUARE, goal, model="exact")
    recipe, value = optimizer.recommend()
    assert recipe["a"] > 0.7 and abs(value) < 14
    repeat, other = optimizer.ask(2)
    assert repeat == {"a": 0.1, "b": 0.5} != other and optimizer.ask() != [repeat]
    optimizer.tell(repeat, sign * (90 if is_real else 8.6))
    assert (optimizer.recommend()[0]["a"] < 0.3, optimizer.best[0] == repeat) == (is_real, is_real)


def test_a_repeat_on_another_day_refutes_a_slip():
    x = uniform(12, 2)
    optimizer = told(x, [*(5 * x[:11, 0] + 0.2 * noise(11)), 40], {"a": (0, 1), "RH": (0, 1)}, model="exact")
    [repeat] = optimizer.ask(fixed={"RH": 0.99})
    assert repeat == {"a": x[11, 0], "RH": 0.99} and optimizer.awaits_repeat
    optimizer.tell(repeat, 5 * repeat["a"])
    assert not optimizer.awaits_repeat and optimizer.best[1] < 6


def test_a_great_result_that_the_others_predict_is_trusted():
    x = np.r_[np.linspace(0, 0.4, 11), 1][:, None]
    assert not told(x, 10 * x[:, 0] + 0.1 * noise(12)).history.doubted_results.any()


@settings(max_examples=10)
@given(st.integers(2, 12), st.integers(2, 5), st.integers(3, 13), st.booleans(), st.integers(0, 99))
def test_a_first_design_covers_the_levels_evenly(n_ligands, n_bases, count, has_pool, seed):
    space = {"ligand": [*"ABCDEFGHIJKL"[:n_ligands]], "base": [*range(n_bases)], "heat": {20, 50, 90}, "a": (0, 1)}
    grid = itertools.product(space["ligand"], space["base"], space["heat"], np.arange(5) / 4)
    pool = [dict(zip(space, row, strict=True)) for row in grid] if has_pool else None
    points = Optimizer(space, random_state=seed).ask(count, pool)
    for name in ("ligand", "base", "heat"):
        assert np.ptp([sum(point[name] == level for point in points) for level in space[name]]) <= 1


def test_twelve_first_runs_try_twelve_ligands_also_in_two_plates():
    optimizer = Optimizer({"ligand": [*"ABCDEFGHIJKL"], "a": (0, 1)}, "maximize", model="exact")
    for _ in range(2):
        optimizer.tell(points := optimizer.ask(6), [ord(point["ligand"]) + point["a"] for point in points])
    assert len({point["ligand"] for point, _ in optimizer.runs}) == 12


@pytest.mark.parametrize(
    ("name", "shift", "is_kept"), [("Yield (%)", 0, True), ("pct_conversion", 0, True), ("Change (%)", -20, False)]
)
def test_a_percentage_stays_in_its_range_if_its_results_do(name, shift, is_kept):
    results = [{name: value + shift} for value in (3, 97, 55, 12, 88, 40)]
    optimizer = told(uniform(6, 2), results, SQUARE, {name: "maximize"}, model="exact")
    low, high = optimizer.predict_distribution([{"a": a, "b": b} for a, b in uniform(30, 2, 1)]).interval()
    assert (low.min() >= 0 and high.max() <= 100) == is_kept
