"""The server is safe by default, and no request stops it."""

import gzip
import http.client
import io
import json
import re
import signal
import socket

import polars as pl
import pytest
import uvicorn
from commanding import finished, launch, run
from hypothesis import given
from hypothesis import strategies as st
from serving import FORMULA, Client, as_json_rows, batches, model_of, serving

import stratagp
from stratagp.server import create_app, limits
from stratagp.tables.workbook_writing import write_workbook

NEW = batches(3, seed=1)[0]
ROWS = as_json_rows(NEW)
PAGE_QUESTIONS = [f"/page/{name}" for name in ("profile", "contour", "compare", "contributions", "class-bands")]
ABOUT_THE_MODEL = [
    ("GET", "/openapi.json"),
    ("GET", "/page/model"),
    *(("POST", path) for path in ["/predict", "/page/file", *PAGE_QUESTIONS]),
]


@pytest.fixture(scope="module")
def client():
    with serving(create_app(model_of("strength"))) as client:
        yield client
        assert len(client.answer("/predict", rows=ROWS)["rows"]) == 3


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    model_of("strength").save(path := tmp_path_factory.mktemp("served") / "model.gp")
    return path


def start_command(monkeypatch, *arguments):
    """Run the command up to the point at which it would serve, on a socket that only claims the address asked for."""
    started = {}

    class Listener(socket.socket):
        def getsockname(self):
            return started["address"]

    monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: started.update(app=server.config.app))
    monkeypatch.setattr(socket, "create_server", lambda address, family: started.update(address=address) or Listener())
    printed = run("serve", *arguments).stdout.strip()
    monkeypatch.undo()
    return started["app"], started["address"], printed


def test_the_command_listens_on_loopback(monkeypatch, model_file):
    app, address, printed = start_command(monkeypatch, model_file)
    assert (address, printed) == (("127.0.0.1", 8000), "http://127.0.0.1:8000/")
    with serving(app) as client:
        assert client.get("/page/model").status_code == 200
        assert client.get("/page/model", headers={"Host": "other.example"}).status_code == 400


def test_on_any_other_address_it_makes_a_token_and_needs_it(monkeypatch, model_file):
    starts = [start_command(monkeypatch, model_file, "--host", "0.0.0.0") for _ in range(2)]
    token, other = (re.fullmatch(r"http://.*:8000/#token=([\w-]{32})", printed)[1] for *_, printed in starts)
    assert token != other
    with serving(starts[0][0]) as client:
        for method, path in ABOUT_THE_MODEL:
            for header in (None, "Bearer", f"Bearer {other}", f"Basic {token}", f"Bearer {token[:-1]}", "Bearer é"):
                assert client.request(method, path, headers={"Authorization": header}).status_code == 401
        for path in ("/", "/health", "/page/main.js"):
            assert client.get(path).status_code == 200 and "strength" not in client.get(path).text
        client.headers.update({"Authorization": f"Bearer {token}", "Host": "lab.example:8000"})
        assert len(client.answer("/predict", rows=ROWS)["rows"]) == 3


@pytest.mark.parametrize(("arguments", "status"), [({}, 403), ({"hosts": ["localhost"]}, 200)])
def test_an_application_on_a_network_address_needs_a_token_or_its_hosts(arguments, status):
    app = create_app(model_of("strength"), **arguments)

    async def as_if_on_a_network(scope, receive, send):
        await app(scope | {"server": ("192.0.2.1", 80)}, receive, send)

    with serving(as_if_on_a_network) as client:
        assert client.get("/page/model", headers={"Host": "localhost"}).status_code == status


def test_an_empty_token_is_refused():
    with pytest.raises(stratagp.InputError, match="token"):
        create_app(model_of("strength"), token="")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("other.example", 400),
        ("localhost.other.example", 400),
        ("other.example@localhost", 400),
    ],
)
def test_other_host_names_are_refused(client, host, status):
    assert client.get("/page/model", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
    ],
    ids=str,
)
def test_other_origins_are_refused(client, headers):
    for method, path in [*ABOUT_THE_MODEL, ("OPTIONS", "/predict")]:
        response = client.request(method, path, headers=headers)
        assert response.status_code == 403 and "access-control-allow-origin" not in response.headers


def test_its_own_origin_and_links_to_the_page_are_allowed(client):
    assert client.post("/predict", json={"rows": ROWS}, headers={"Origin": client.address}).status_code == 200
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert page.status_code == 200 and "default-src 'self'" in page.headers["content-security-policy"]


@pytest.mark.slow
def test_the_command_never_opens_the_rows_file_and_stops_at_ctrl_c(model_file):
    watch = """
import sys
def report(event, details):
    if event == "open" and "model.gp" in str(details[0]):
        print("opened", details[0], file=sys.stderr)
    if event == "import" and details[0] == "jax":
        print("imported JAX", file=sys.stderr)
sys.addaudithook(report)
"""
    process = launch("serve", model_file, "--port", 0, before=watch)
    try:
        with Client(int(re.search(r":(\d+)/", process.stdout.readline())[1])) as client:
            client.answer("/predict", rows=ROWS, explain=True, novelty=True)
            for path in PAGE_QUESTIONS:
                client.answer(path, inputs=["heat", "salt"])
    finally:
        process.send_signal(signal.SIGINT)
        code, told = finished(process)
    assert code == 130 and "Traceback" not in told
    assert f"opened {model_file}" in told and ".rows" not in told
    assert "imported JAX" not in told


def test_the_application_does_not_read_the_rows_file(model_file, monkeypatch):
    def refuse(*arguments):
        raise AssertionError("It read the rows file.")

    monkeypatch.setattr("stratagp.fitted.opening.read_rows_file", refuse)
    with pytest.raises(AssertionError):
        stratagp.load(model_file)
    with serving(create_app(model_file)) as client:
        assert len(client.answer("/predict", rows=ROWS, explain=True)["rows"]) == 3


def test_no_request_can_name_a_file(client, tmp_path):
    NEW.write_csv(own := tmp_path / "own.csv")
    connection = http.client.HTTPConnection("127.0.0.1", client.port)
    for path in ("/page/../app.py", "/page/%2e%2e/app.py", f"/page/{own}", str(own)):
        connection.request("GET", path)
        response = connection.getresponse()
        assert (response.status, json.load(response)) == (404, {"error": "Not Found"})
    connection.close()
    client.answer("/predict", 422, rows=str(own))
    assert client.post("/page/file", data=str(own)).status_code == 422
    assert client.post("/page/file", params={"options": json.dumps({"path": str(own)})}).status_code == 422


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("/predict", limits.MOST_JSON_BYTES),
        ("/page/profile", limits.MOST_JSON_BYTES),
        ("/page/file", limits.MOST_FILE_BYTES),
    ],
)
def test_a_large_body_is_refused_before_it_is_sent(client, path, limit):
    connection = http.client.HTTPConnection("127.0.0.1", client.port, timeout=60)
    connection.request("POST", path, headers={"Content-Length": str(limit + 1)})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_large_body_that_states_no_length_is_refused(client):
    assert client.post("/predict", data=iter([b" " * limits.MOST_JSON_BYTES, b"{}"])).status_code == 413


def test_too_many_rows_are_refused_before_any_is_predicted(client, monkeypatch):
    monkeypatch.delattr(type(model_of("strength").fitted_), "encode")
    assert "10,000 rows" in client.answer("/predict", 413, rows=ROWS[:1] * (limits.MOST_ROWS + 1))["error"]
    assert "1,000 rows" in client.answer("/predict", 413, rows=ROWS[:1] * 1001, explain=True)["error"]
    long = NEW[[0] * (limits.MOST_FILE_ROWS + 1)]
    long.write_parquet(parquet := io.BytesIO())
    for content in (long.write_csv(), parquet.getvalue()):
        response = client.post("/page/file", data=content)
        assert response.status_code == 413 and "100,000 rows" in response.json()["error"]
    client.answer("/page/profile", 422, inputs=["heat"] * (limits.MOST_CURVES + 1))
    monkeypatch.setattr(limits, "MOST_PREDICTED_CELLS", 8)
    assert "2 rows" in client.answer("/predict", 413, rows=ROWS)["error"]


def test_a_file_is_limited_by_its_unpacked_size(client, monkeypatch, tmp_path):
    table = NEW[[0] * 100].with_columns(note=pl.lit("the same words " * 20))
    table.write_parquet(parquet := io.BytesIO())
    write_workbook(table, workbook := tmp_path / "new.xlsx")
    for content in (gzip.compress(table.write_csv().encode()), parquet.getvalue(), workbook.read_bytes()):
        assert client.post("/page/file", data=content).json()["n_rows"] == 100
        with monkeypatch.context() as patched:
            patched.setattr(limits, "MOST_FILE_BYTES", 20_000)
            assert len(content) < 20_000 and client.post("/page/file", data=content).status_code == 413


def test_a_download_holds_no_formula(client):
    text = client.post(
        "/page/file", data=NEW.with_columns(pl.lit(FORMULA).alias("@note"), salt=pl.lit(FORMULA)).write_csv()
    ).json()["csv"]
    header, first, *_ = (line.split(",") for line in text.splitlines())
    assert (header[4], first[2], first[4]) == ("'@note", f"'{FORMULA}", f"'{FORMULA}")


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/predict", b"", 400, "JSON"),
        ("/predict", b"\xff{", 400, "JSON"),
        ("/predict", b"[]", 400, "object"),
        ("/predict", b'{"rows": ' + b"[" * 5000, 400, "JSON"),
        ("/predict", {}, 422, "rows"),
        ("/predict", {"rows": []}, 422, "at least 1"),
        ("/predict", {"rows": [3]}, 422, "object"),
        ("/predict", {"rows": ROWS, "level": 95}, 422, "level"),
        ("/predict", {"rows": ROWS, "explian": True}, 422, "explian"),
        ("/predict", {"rows": ROWS, "set": 0.9}, 422, "for classes"),
        ("/predict", {"rows": ROWS, "spec": {"strenght": [1, 2]}}, 422, "Did you mean"),
        ("/predict", {"rows": ROWS, "spec": {"strength": [2, 1]}}, 422, "above its upper"),
        ("/page/profile", {"settings": {"heat": "hot"}}, 422, "'heat' cannot be"),
        ("/page/profile", {"settings": {"day": 1e300}}, 422, "'day' cannot be"),
        ("/page/profile", {"output": 1}, 422, "output"),
        ("/page/contour", {"inputs": ["heat", "heat"]}, 422, "two different"),
        ("/page/file", b"", 422, "empty|no data"),
        ("/page/file", b"%PDF-1.7", 422, "PDF"),
        ("/page/file", b"PK\x03\x04 cut short", 422, "workbook|damaged"),
        ("/page/file", b"heat\n50\n", 422, "lacks"),
        ("/page/file", b"minutes,heat,salt,day\n5,50,KCl,2024-01-02T10:00Z\n", 422, "time zone"),
        ("/health", b"", 405, "Method"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_request_gets_a_clear_refusal(client, path, body, status, words):
    response = client.post(path, data=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and re.search(words, response.json()["error"]), response.text


CELLS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates().map(str)


@given(changes=st.lists(st.dictionaries(st.sampled_from(list(ROWS[0])), CELLS), min_size=1, max_size=3))
def test_any_cells_get_an_answer_or_a_refusal(client, changes):
    bodies = {"/predict": {"rows": [ROWS[0] | change for change in changes]}, "/page/profile": {"settings": changes[0]}}
    for path, body in bodies.items():
        assert client.post(path, data=json.dumps(body)).status_code in (200, 422)


def test_a_port_in_use_is_a_plain_error(client, model_file):
    assert "Change --port" in run("serve", model_file, "--port", client.port, code=2).stderr


@pytest.mark.slow
def test_without_the_extra_the_command_says_what_to_install(model_file):
    without = "import inspect, sys, stratagp; sys.modules['starlette'] = None; inspect.getmembers(stratagp)"
    code, told = finished(launch("serve", model_file, before=without))
    assert code == 1 and "stratagp[serve]" in told
