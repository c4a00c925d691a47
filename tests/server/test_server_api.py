"""The API gives what `stratagp predict` gives."""

import asyncio
import datetime as dt
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from commanding import MODELS, run
from polars.testing import assert_frame_equal
from serving import Client, as_json_rows, batches, model_of, serving
from starlette.applications import Starlette
from starlette.routing import Mount

import stratagp
from stratagp.server import create_app
from stratagp.server.batching import Batcher

NEW = batches(12, seed=1)[0]
ROWS = as_json_rows(NEW)


@pytest.fixture(scope="module")
def client():
    with serving(create_app(model_of("strength"))) as client:
        yield client


@pytest.mark.parametrize(
    ("targets", "options", "flags"),
    [
        (("strength",), {}, []),
        (
            ("strength", "cost"),
            {"level": 0.8, "spec": {"strength": [10, None], "cost": [2, 6]}, "novelty": True, "explain": True},
            ["--level", 0.8, "--spec", "strength=10:", "--spec", "cost=2:6", "--novelty", "--explain"],
        ),
        (("grade",), {"set": 0.9, "explain": True}, ["--set", 0.9, "--explain"]),
        (("grade",), {"set": 0.9, "per_class": True, "cost": {"poor": 50}}, ["--per-class", "--cost", "poor=50"]),
    ],
    ids=["regression", "several targets", "classes", "costs"],
)
def test_it_gives_the_columns_of_the_command(targets, options, flags, tmp_path):
    rows = [row | {"note": f"batch {number}"} for number, row in enumerate(ROWS)]
    model_of(*targets).save(model := tmp_path / "model.gp")
    pl.DataFrame(rows).write_ndjson(data := tmp_path / "new.jsonl")
    run("predict", model, data, "--out", out := tmp_path / "out.jsonl", *flags)
    with serving(create_app(model)) as client:
        answer = client.answer("/predict", rows=rows, **options)
    assert_frame_equal(pl.DataFrame(answer["rows"]), pl.read_ndjson(out), check_dtypes=False)


def test_null_is_unknown_and_warnings_come_with_the_answer(client):
    assert "warnings" not in client.answer("/predict", rows=ROWS[:1])
    row = ROWS[0] | {"heat": None, "salt": "LiCl"}
    answer = client.answer("/predict", rows=[row])
    with pytest.warns(stratagp.DataWarning) as caught:
        mean, std = model_of("strength").predict(row, return_std=True)
    assert [answer["rows"][0][f"strength_{part}"] for part in ("mean", "std")] == pytest.approx([mean[0], std[0]])
    assert answer["warnings"] == [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("heat", "hot"),
        ("heat", [1]),
        ("heat", 10**400),
        ("heat", float("inf")),
        ("day", "31 May"),
        ("day", 5),
        ("salt", {}),
        ("strength_mean", 1),
    ],
    ids=lambda value: str(value)[:15],
)
@pytest.mark.parametrize("row", [1, 7, 12])
def test_a_bad_cell_is_named(client, row, column, cell):
    rows = [each | {column: cell} if number >= row else each for number, each in enumerate(ROWS, 1)]
    response = client.post("/predict", data=json.dumps({"rows": rows}))
    refusal = response.json()
    assert (response.status_code, refusal["row"], refusal["column"]) == (422, row, column)
    assert refusal["error"].startswith(f"Row {row} ") and repr(column) in refusal["error"]


def test_a_misspelt_name_is_not_taken_as_unknown(client):
    others = {name: cell for name, cell in ROWS[1].items() if name != "heat"}
    refusal = client.answer("/predict", 422, rows=[ROWS[0], others | {"haet": 50}])
    assert (refusal["row"], refusal["column"]) == (2, "heat")
    [answer] = client.answer("/predict", rows=[others | {"HEAT": ROWS[1]["heat"]}])["rows"]
    assert answer["strength_mean"] == pytest.approx(model_of("strength").predict(NEW[1])[0])


def test_requests_at_the_same_time_get_their_own_answers(client):
    def ask(number):
        level, is_bad = (0.5, 0.9)[number % 2], number % 5 == 0
        rows = [ROWS[number % 12] | ({"heat": "hot"} if is_bad else {})]
        with Client(client.port) as own:
            return own.answer("/predict", 422 if is_bad else 200, rows=rows, level=level)

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(ask, range(48)))
    uppers = model_of("strength").predict_distribution(NEW).quantile([0.75, 0.95])
    for number in (number for number in range(48) if number % 5):
        assert answers[number]["rows"][0]["strength_upper"] == pytest.approx(uppers[number % 2, number % 12], rel=1e-4)


def test_waiting_items_share_a_batch_and_keep_their_errors():
    started, may_go_on, batches_seen = threading.Event(), threading.Event(), []

    def invert(numbers):
        started.set()
        may_go_on.wait()
        batches_seen.append(numbers)
        return [1 / number for number in numbers]

    async def submit_all():
        batcher = Batcher(invert)
        first = asyncio.ensure_future(batcher.submit(1, "a"))
        await asyncio.to_thread(started.wait)
        others = [asyncio.ensure_future(batcher.submit(*pair)) for pair in [(2, "a"), (0, "b"), (4, "a"), (5, "b")]]
        await asyncio.sleep(0)
        may_go_on.set()
        return await asyncio.gather(first, *others, return_exceptions=True)

    results = asyncio.run(submit_all())
    assert isinstance(results.pop(2), ZeroDivisionError)
    assert results == [1, 0.5, 0.25, 0.2]
    assert batches_seen == [[1], [2, 4], [0, 5], [0], [5]]


def test_the_description_has_this_models_columns(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    kinds = {name: schema["type"][0] for name, schema in schemas["Row"]["properties"].items()}
    assert kinds == {"minutes": "number", "heat": "number", "salt": "string", "day": "string"}
    [row] = client.answer("/predict", **schemas["Request"]["examples"][0])["rows"]
    assert set(row) == {*kinds, *schemas["PredictedRow"]["required"]}
    assert client.get("/health").json() == {"status": "ok"}


def test_it_can_be_mounted():
    own = Starlette(routes=[Mount("/models/strength", create_app(model_of("strength"), token="secret"))])
    with serving(own) as client:
        assert "What if" in client.get("/models/strength").text
        client.answer("/models/strength/predict", 401, rows=ROWS)
        client.headers["Authorization"] = "Bearer secret"
        assert len(client.answer("/models/strength/predict", rows=ROWS)["rows"]) == len(ROWS)


def test_times_and_durations_are_text():
    steps = np.random.default_rng(0).permuted(np.tile(np.arange(24), (3, 1)), axis=1).tolist()
    X = pl.DataFrame(
        {
            "start": [dt.time(step, 30) for step in steps[0]],
            "hold": [dt.timedelta(hours=2 * step) for step in steps[1]],
            "sent": [dt.datetime(2024, 5, 1, step, tzinfo=dt.UTC) for step in steps[2]],
        }
    )
    model = stratagp.DeepGPRegressor(n_layers=1).fit(X, np.sum(steps, axis=0) + np.sin(np.arange(24)))
    row = {"start": "13:30:00", "hold": "PT30H", "sent": "2024-05-01T07:00:00+02:00"}
    typed = {
        "start": dt.time(13, 30),
        "hold": dt.timedelta(hours=30),
        "sent": dt.datetime(2024, 5, 1, 5, tzinfo=dt.UTC),
    }
    seconds = {"start": 13.5 * 3600, "hold": 30 * 3600, "sent": typed["sent"].timestamp()}
    expected = pytest.approx(model.predict(typed)[0])
    with serving(create_app(model)) as client:
        assert client.answer("/predict", rows=[row])["rows"][0]["y_mean"] == expected
        assert client.answer("/page/profile", settings=seconds)["outputs"][0]["mean"] == expected
        assert client.answer("/predict", 422, rows=[row | {"hold": 90}])["column"] == "hold"


@pytest.mark.filterwarnings("ignore::stratagp.DataWarning")
def test_an_autoregressive_model_uses_the_targets_that_a_row_has():
    model = stratagp.load(MODELS.parent / "format1_autoregressive.gp")
    first, second = model.target_names_[:2]
    row = dict.fromkeys(model.fitted_.inputs.names, 0.3)
    with serving(create_app(model)) as client:
        [answer] = client.answer("/predict", rows=[row | {first: 0.9, second: None}])["rows"]
        assert client.answer("/predict", 422, rows=[row | {first: "high"}])["column"] == first
    expected = model.predict(row, known=pl.DataFrame({first: [0.9]}))[0, 1]
    assert answer[second] == answer[f"{second}_mean"] == pytest.approx(expected)
    assert expected != pytest.approx(model.predict(row)[0, 1])


def saved_as(kind, frame):
    content = io.BytesIO()
    if kind == "semicolons":
        frame.write_csv(content, separator=";", decimal_comma=True, include_bom=True, line_terminator="\r\n")
    else:
        getattr(frame, f"write_{kind}")(content)
    return content.getvalue()


@pytest.mark.parametrize("kind", ["csv", "semicolons", "parquet", "ndjson"])
def test_a_file_comes_back_as_the_command_writes_it(client, kind, tmp_path):
    model_of("strength").save(model := tmp_path / "model.gp")
    (data := tmp_path / "new").write_bytes(saved_as(kind, NEW))
    run("predict", model, data, "--out", out := tmp_path / "out.csv", "--level", 0.9, "--spec", "strength=:12")
    options = json.dumps({"level": 0.9, "limits": {"strength": [None, 12]}})
    answer = client.post("/page/file", params={"options": options}, data=data.read_bytes()).json()
    assert answer["csv"] == out.read_text()
