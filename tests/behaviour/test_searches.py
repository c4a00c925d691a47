"""Searches as a laboratory runs them: with bad results, several goals, limits and mixtures."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import slow

from stratagp import FitWarning, InputError, Optimizer

SQUARE = {"a": (0, 1), "b": (0, 1)}
MODELS = ["exact", slow("deep")]
pytestmark = pytest.mark.filterwarnings("ignore:Little is left")


def bowl(point):
    return 6 * ((point["a"] - 0.3) ** 2 + (point["b"] - 0.7) ** 2)


def searched(measure, count=30, space=SQUARE, **arguments):
    optimizer = Optimizer(space, **arguments)
    for run in range(count):
        [point] = optimizer.ask()
        optimizer.tell(point, measure(point, run))
    return optimizer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "most"),
    [
        (lambda point, run: 50 * (run % 7 == 6), 0.02),
        (lambda point, run: 3 * (run % 7 == 6), 0.02),
        (lambda point, run: 1e10 * (min(point.values()) > 0.7), 0.003),
    ],
    ids=["wild", "stray", "corner"],
)
def test_bad_results_do_not_derail_the_search(fault, most):
    searches = (searched(lambda p, run: bowl(p) + fault(p, run), random_state=seed) for seed in range(3))
    assert np.median([optimizer.best[1] for optimizer in searches]) < most


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_recommendation_is_not_flattered_by_noise(model):
    def outcome(seed):
        noise = 0.3 * np.random.default_rng(seed).normal(size=30)
        optimizer = searched(lambda point, run: bowl(point) + noise[run], model=model)
        point, value = optimizer.recommend()
        return abs(value - bowl(point)), bowl(optimizer.best[0]) - optimizer.best[1], bowl(point)

    # One search takes another path on another processor.
    error, flattery, regret = np.median([outcome(seed) for seed in range(5)], axis=0)
    assert error < 0.3 < flattery
    assert regret < 0.2


@pytest.mark.parametrize("model", MODELS)
def test_an_optimum_in_a_corner_is_not_repeated(model):
    with pytest.warns(FitWarning, match="Little is left to gain"):
        optimizer = searched(lambda point, _: point["a"] + 2 * point["b"], 25, model=model)
    points = np.array([[*point.values()] for point, _ in optimizer.runs])
    assert optimizer.best[1] < 1e-6
    assert np.min(np.abs(points[:, None] - points).max(axis=2) + np.eye(25)) > 1e-3


def test_results_under_a_detection_limit_lead_the_search_away():
    optimizer = searched(lambda p, _: "<5" if bowl(p) > 1 else 6 - bowl(p), 20, goal="maximize", model="exact")
    assert optimizer.best[1] > 5.97


def mixture(point, run):
    results = {"strength": 50 * point["a"] + 20 * point["b"], "ph": 4 + 8 * point["c"], "flow": np.exp(8 * point["a"])}
    return results | ({"ph": None} if run % 4 == 3 else {})


@pytest.mark.parametrize("acquisition", ["ei", slow("thompson")])
def test_a_mixture_with_two_goals_and_a_limit(acquisition):
    space, goals = dict.fromkeys("abc", (0, 1)), {"strength": "maximize", "ph": 6.0}
    rules = {"limits": {"flow": (None, 100)}, "constraints": ["a + b + c == 1"], "steps": dict.fromkeys("abc", 0.05)}
    optimizer = searched(mixture, 22, space, goal=goals, model="exact", acquisition=acquisition, **rules)
    assert all(sum(round(20 * part) for part in point.values()) == 20 for point, _ in optimizer.runs)
    # The limit allows a up to 0.55, and the front runs from no c to the c that gives the pH.
    front = [point for point, _ in optimizer.pareto]
    assert sum(point["a"] == 0.55 and point["c"] <= 0.25 for point in front) >= 3
    assert all(value["flow"] <= 100 and not np.isnan(value["ph"]) for _, value in optimizer.pareto)
    point, value = pickle.loads(pickle.dumps(optimizer)).recommend()
    assert value == pytest.approx(mixture(point, 0), rel=0.05)
    chances = optimizer.chance_of_limits([{"a": a, "b": 0.8 - a, "c": 0.2} for a in (0.3, 0.8)])
    assert chances == pytest.approx([1, 0], abs=0.05)
    with pytest.raises(InputError, match="several goals"):
        _ = optimizer.best


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_candidates_may_be_a_frame(frame):
    a, b = np.random.default_rng(0).random((2, 6000))
    pool = frame({"name": [f"r{row}" for row in range(6000)], "b": b, "a": a, "kind": ["x", "y"] * 3000})
    optimizer = Optimizer(SQUARE | {"kind": ["x", "y"]}, model="exact", constraints=["a >= 0.1"])
    for _ in range(5):
        points = optimizer.ask(4, pool)
        optimizer.tell(frame(points), [bowl(point) + (point["kind"] == "x") for point in points])
    assert all(a[int(point["name"][1:])] == point["a"] >= 0.1 for point, _ in optimizer.runs)
    assert (optimizer.best[1] < 0.02, optimizer.pending) == (True, [])


def test_descriptors_predict_a_level_that_was_never_tried():
    polarity = dict(zip("pqrstuvw", np.linspace(0, 7, 8), strict=True))
    optimizer = Optimizer({"solvent": {name: {"polarity": value} for name, value in polarity.items()}}, "maximize")
    optimizer.tell([{"solvent": name} for name in "pqrtuw"], [polarity[name] for name in "pqrtuw"])
    assert optimizer.predict_distribution([{"solvent": "s"}, {"solvent": "v"}]).mean == pytest.approx([3, 6], abs=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"limits": {"y": (0, 1)}}, "needs its outcome's name"),
        ({"goal": {"y": "most"}}, "The goal for 'y'"),
        ({"goal": {"y": "learn", "z": 1}}, "'learn' cannot be combined with any other goal"),
        ({"goal": {"y": 1}, "limits": {"z": (2, 1)}}, "limits of 'z'"),
        ({"goal": {"y": 1}, "limits": {"a": (0, 1)}}, "'a' is an input"),
        ({"constraints": ["a + b >= 3"]}, "No point within the bounds obeys"),
        ({"steps": {"a": 0}}, "A step must be"),
        ({"steps": {"c": 1}}, "no column 'c'"),
    ],
)
def test_a_bad_problem_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Optimizer(SQUARE, **arguments)


def test_a_misspelt_result_is_not_taken_for_a_missing_one():
    with pytest.raises(InputError, match="'cots', which is not an outcome"):
        Optimizer(SQUARE, {"yield": "maximize", "cost": "minimize"}).tell({"a": 0, "b": 0}, {"yield": 1, "cots": 2})
