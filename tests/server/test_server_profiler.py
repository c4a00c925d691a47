"""The numbers behind the page, against the estimators' own methods."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon
from samples import slow
from serving import batches, model_of, serving

import stratagp
from stratagp.server import create_app
from stratagp.server.controls import Control, make_controls

pytestmark = pytest.mark.filterwarnings("ignore::stratagp.DataWarning")
FIXTURES = Path(__file__).parents[1] / "fixtures"
ROW = {"minutes": 30, "heat": 61.5, "salt": "NaCl", "day": dt.date(2024, 1, 5)}
SETTINGS = ROW | {"day": dt.datetime(2024, 1, 5, tzinfo=dt.UTC).timestamp()}


@pytest.fixture(scope="module")
def client():
    with serving(create_app(model_of("strength", "cost"))) as client:
        yield client


def rows_along(name, values, row=ROW):
    cells = [dt.datetime.fromtimestamp(value, dt.UTC).date() for value in values] if name == "day" else values
    return pl.DataFrame([row | {name: cell} for cell in cells])


def test_controls_suit_their_inputs(client):
    inputs = batches()[0]
    controls = {control["name"]: control for control in client.get("/page/model").json()["controls"]}
    assert next(iter(controls)) == "heat"
    assert {name: each["kind"] for name, each in controls.items()} == {
        "heat": "number",
        "minutes": "number",
        "salt": "list",
        "day": "date",
    }
    assert [controls["minutes"][key] for key in ("low", "high", "step")] == [
        inputs["minutes"].min(),
        inputs["minutes"].max(),
        1,
    ]
    assert sorted(controls["salt"]["levels"]) == sorted(set(inputs["salt"]))


def test_a_slider_leaves_out_a_code_and_spreads_a_skewed_input():
    generator = np.random.default_rng(0)
    X = pl.DataFrame({"coded": np.r_[generator.uniform(5, 9, 59), -9999], "dose": np.geomspace(0.01, 100, 60)})
    model = stratagp.DeepGPRegressor(n_layers=1).fit(X, np.log(X["dose"].to_numpy()) + generator.normal(size=60))
    controls = {control.name: control for control in make_controls(model.fitted_)}
    assert 5 <= controls["coded"].low < controls["coded"].high <= 9 and not controls["coded"].is_log
    assert (controls["dose"].low, controls["dose"].high, controls["dose"].is_log) == (0.01, 100, True)


@given(st.integers(2, 3000), st.floats(0, 1), st.sampled_from([(), (604_800,)]))
def test_a_grid_stays_in_range_and_has_the_present_value(n_days, share, periods):
    control = Control("day", "date", 0.0, low=0.0, high=n_days * 86_400.0, step=86_400, periods=periods)
    grid = control.grid(25, present := round(share * n_days) * 86_400.0)
    assert present in grid and grid == sorted(set(grid)) and 3 <= len(grid) <= 77
    assert control.low <= grid[0] and grid[-1] <= control.high and not np.any(np.array(grid) % 86_400)


@pytest.mark.parametrize("unknown", [{}, {"minutes": None}], ids=["all known", "one unknown"])
def test_each_curve_is_the_prediction_with_the_others_held(client, unknown):
    curves = client.answer("/page/profile", settings=SETTINGS | unknown, inputs=list(ROW), output=1, level=0.8)[
        "curves"
    ]
    assert [curve["name"] for curve in curves] == list(ROW)
    for curve in curves:
        predicted = model_of("strength", "cost").predict_distribution(
            rows_along(curve["name"], curve["values"], ROW | unknown)
        )
        expected = np.array([predicted.mean, *predicted.interval(0.8)])[..., 1]
        np.testing.assert_allclose([curve["mean"], curve["lower"], curve["upper"]], expected, rtol=1e-4)


def test_the_distribution_the_chance_and_the_contributions(client):
    model, question = (
        model_of("strength", "cost"),
        {"settings": SETTINGS, "limits": {"strength": [13, None], "cost": [None, 6.3]}},
    )
    predicted, answer = model.predict_distribution(ROW), client.answer("/page/profile", **question)
    assert answer["chance"] == pytest.approx(predicted.chance_between([13, -np.inf], [np.inf, 6.3])[0])
    sampled = np.histogram(predicted.sample(100_000)[:, 0, 0], answer["histogram"]["edges"])[0] / 100_000
    assert answer["histogram"]["shares"] == pytest.approx(sampled, abs=0.004) and sampled.sum() > 0.99
    explained = client.answer("/page/contributions", **question)
    assert [part["value"] for part in explained["parts"]] == pytest.approx(model.explain(ROW)[0, 0])


def test_unfamiliar_settings_are_named(client):
    def familiarity(**changes):
        return client.answer("/page/profile", settings=SETTINGS | changes)["familiarity"]

    assert not familiarity()["is_unlike"] and not familiarity(heat=None)["is_unlike"]
    assert familiarity(heat=100)["is_unlike"] and familiarity(heat=100)["outside"] == ["heat"]
    assert familiarity(salt="LiCl")["outside"] == ["salt"]
    assert familiarity(heat=400)["blamed"] == ["heat"]


@pytest.mark.parametrize("up", ["minutes", "salt"])
def test_the_contour_outlines_where_the_limits_hold(client, up):
    answer = client.answer(
        "/page/contour", settings=SETTINGS, inputs=["heat", up], limits={"strength": [10, 16]}, level=0.9
    )
    rows = pl.DataFrame([ROW | {"heat": heat, up: value} for value in answer["y"] for heat in answer["x"]])
    predicted = model_of("strength", "cost").predict_distribution(rows)
    means, chances = predicted.mean[:, 0], predicted.chance_between([10, -np.inf], [16, np.inf])
    np.testing.assert_allclose(np.ravel(answer["mean"]), means, rtol=1e-4)
    last = np.array([len(answer["x"]), len(answer["y"])]) - 1
    points = np.clip([(column, row) for row, column in np.ndindex(*last[::-1] + 1)], 1e-3, last - 1e-3)

    def inside(outline):
        return sum(Polygon(ring).contains_points(points) for ring in outline) % 2 == 1

    is_clear = np.abs(chances - 0.9) > 0.005
    assert 0.1 < np.mean(chances > 0.9) < 0.9
    assert np.array_equal(inside(answer["safe"])[is_clear], (chances > 0.9)[is_clear])
    for band in answer["bands"]:
        within = means[inside(band["outline"])]
        assert len(within) and band["low"] - 0.01 < within.min() and within.max() < band["high"] + 0.01


def test_a_classifiers_curves_lie_in_their_bands():
    model, question = model_of("grade"), {"settings": SETTINGS, "inputs": ["heat"], "output": 1}
    with serving(create_app(model)) as client:
        [curve], [band] = (client.answer(f"/page/{part}", **question)["curves"] for part in ("profile", "class-bands"))
    np.testing.assert_allclose(curve["classes"], model.predict_proba(rows_along("heat", curve["values"])), atol=1e-5)
    lower, mean, upper = np.array([band["lower"], curve["mean"], band["upper"]])
    assert np.all((lower - 0.03 <= mean) & (mean <= upper + 0.03)) and np.max(upper - lower) > 0.1


@pytest.mark.parametrize(
    "path", [slow(path) for path in sorted(FIXTURES.rglob("*.gp"))], ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_every_released_kind_of_model_is_served(path):
    with serving(create_app(path)) as client:
        model = client.get("/page/model").json()
        names = [control["name"] for control in model["controls"]][:2]
        answer = client.answer("/page/profile", inputs=names)
        assert all(np.isfinite(curve["mean"]).all() and len(curve["values"]) > 1 for curve in answer["curves"])
        example = client.get("/openapi.json").json()["components"]["schemas"]["Request"]["examples"][0]
        [row] = client.answer("/predict", **example)["rows"]
        first = model["outputs"][0]["name"]
        column = f"{model['targets'][0]}_prob_{first}" if model["classifies"] else f"{first}_mean"
        assert answer["outputs"][0]["mean"] == pytest.approx(row[column], rel=1e-4)
        if not model["classifies"]:
            shares = answer["histogram"]["shares"]
            # The units that never fail are in no bin.
            assert sum(shares) > 0.9 > shares[0] if path.stem == "cure" else sum(shares) > 0.98
        if len(names) == 2:
            assert client.answer("/page/contour", inputs=names)["bands"]
