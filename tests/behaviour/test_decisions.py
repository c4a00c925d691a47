"""Active learning and the optimiser."""

import jax
import numpy as np
import pytest
from samples import base, blobs, quick_classifier
from scipy import integrate, stats

from stratagp import InputError, Optimizer, most_informative
from stratagp.decisions.acquisition import log_unit_improvement
from stratagp.decisions.active import greedy_batch
from stratagp.decisions.space import Space

SQUARE = {"a": (0, 1), "b": (1e-4, 1, "log")}


def bowl(point):
    return (point["a"] - 0.3) ** 2 + (np.log10(point["b"]) / 4 + 0.5) ** 2


def optimised(function, count, space=SQUARE, **arguments):
    optimizer = Optimizer(space, **arguments)
    for _ in range(count // 2):
        points = optimizer.ask(2)
        optimizer.tell(points, [function(point) for point in points])
    return optimizer


def test_a_batch_is_greedy_for_the_exact_gaussian_posterior():
    signals = np.random.default_rng(0).normal(size=(9, 2, 12))
    prior, chosen = signals.reshape(18, 12) @ signals.reshape(18, 12).T, []

    def variance_left(rows):
        cells = [2 * row + output for row in rows for output in range(2)]
        explained = prior[:, cells] @ np.linalg.solve(prior[np.ix_(cells, cells)] + np.eye(len(cells)), prior[cells])
        return np.diag(prior - explained)[:10].sum()

    for _ in range(4):
        chosen.append(min(set(range(9)) - set(chosen), key=lambda row: variance_left([*chosen, row])))
    assert greedy_batch(signals, 4, 1.0 * (np.arange(9) < 5)) == chosen


def test_a_batch_goes_to_each_unknown_region(base_model):
    pool = np.vstack([base(40)[0], *[corner + 0.01 * base(10)[0] for corner in ([4, 4], [-4, 4], [4, -4])]])
    assert sorted((most_informative(base_model, pool, 3) - 40) // 10) == [0, 1, 2]
    with pytest.raises(InputError, match="70 rows"):
        most_informative(base_model, pool, 71)


@pytest.mark.slow
def test_a_classifier_asks_about_its_boundaries():
    x, labels = blobs()
    model = quick_classifier().fit(x, labels)
    pool = np.vstack([0.3 * x[:30] + 0.7 * np.tile([[0, 0], [4, 0], [0, 4]], (10, 1)), [[2, 0], [0, 2]]])
    assert sorted(most_informative(model, pool, 2)) == [30, 31]
    np.testing.assert_allclose(model.sample_functions(500)(pool).mean(axis=0), model.predict_proba(pool), atol=0.05)


def test_log_improvement_agrees_with_quadrature_and_keeps_its_slope():
    z = np.array([-300, -20.1, -19.9, -5, 0, 3])
    # The integrand is divided by the density at z, which would underflow.
    exact = [
        np.log(integrate.quad(lambda t, z=own: t * np.exp(z * t - t * t / 2), 0, 12 / max(-own / 3, 1))[0]) for own in z
    ]
    np.testing.assert_allclose(log_unit_improvement(z), exact + stats.norm.logpdf(z), atol=1e-6)
    assert np.all(log_unit_improvement(z + 1e-5) > log_unit_improvement(z))


def test_a_minimum_is_found_with_no_compiling_on_the_way():
    optimizer, compiled = optimised(bowl, 10), []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    for _ in range(8):
        (point,) = optimizer.ask()
        optimizer.tell(point, bowl(point))
    jax.monitoring.clear_event_listeners()
    assert optimizer.best[1] < 1e-4
    assert (compiled, optimizer.pending) == ([], [])


@pytest.mark.parametrize("acquisition", ["ei", "thompson"])
def test_a_maximum_is_found_beside_a_region_where_runs_fail(acquisition):
    optimizer = optimised(lambda p: None if p["a"] > 0.5 else 7 - bowl(p), 24, goal="maximize", acquisition=acquisition)
    point, value = optimizer.best
    assert value > 7 - 2e-3
    assert np.isnan([value for _, value in optimizer.runs[12:]]).sum() <= 3
    assert optimizer.predict_distribution(point).mean == pytest.approx(value, abs=0.01)


def test_integers_and_categories_are_chosen_and_never_repeated():
    space = {"n": range(1, 21), "kind": ["x", "y", "z"]}
    optimizer = optimised(lambda p: (p["n"] - 13) ** 2 / 50 + (p["kind"] != "y"), 18, space, model="exact")
    assert optimizer.best == ({"n": 13, "kind": "y"}, 0)
    assert len({tuple(point.values()) for point, _ in optimizer.runs}) == 18


def test_pending_points_keep_a_batch_apart_and_a_seed_repeats():
    first, second = (optimised(bowl, 6, goal="learn") for _ in range(2))
    points = first.ask(4)
    assert points == second.ask(2) + second.ask(2) == first.pending
    cube = Space(SQUARE).features(Space(SQUARE).encode(points)) / np.sqrt(12)
    assert min(np.linalg.norm(a - b) for index, a in enumerate(cube) for b in cube[:index]) > 0.2


def test_bad_input_is_refused_and_records_nothing():
    for form in [(1, 0), (0, 1, "log"), [], ["a", "a"], (0, np.inf), "ab", range(0)]:
        with pytest.raises(InputError, match="'x'"):
            Optimizer({"x": form})
    optimizer, good = Optimizer(SQUARE), {"a": 0.5, "b": 0.1}
    for points, values, message in [
        ([good, {"a": 0.5}], [1, 2], r"lacks \['b'\]"),
        ([good, good | {"b": 0}], [1, 2], "positive"),
        ([good, good], [1, np.inf], "finite"),
        ([good], [1, 2], "2 values"),
    ]:
        with pytest.raises(InputError, match=message):
            optimizer.tell(points, values)
    assert optimizer.runs == []
    with pytest.raises(InputError, match="only 1 of the candidates"):
        optimizer.ask(2, candidates=[good, good])
