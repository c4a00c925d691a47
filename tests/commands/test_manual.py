"""Every `python` and `sh` example in the manual runs.

A `text` block shows output, or commands that install software, need several machines or run until they are stopped.
The flags of those commands must exist. The example of the API is run apart, and tests/experiments runs the scripts.
"""

import json
import re
import shlex
from pathlib import Path

import matplotlib
import polars as pl
import pytest
from samples import base
from serving import batches, serving
from typer.main import get_command
from typer.testing import CliRunner

from stratagp import DeepGPRegressor
from stratagp.cli.app import app
from stratagp.fitting.sparse import plans
from stratagp.server import create_app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
BLOCKS = {page: BLOCK.findall(page.read_text()) for page in PAGES}


def commands_in(code):
    """Split a block of shell code into the words of each command."""
    return [words for line in code.replace("\\\n", "").splitlines() if (words := shlex.split(line, comments=True))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if {"python", "sh"} & dict(BLOCKS[page]).keys()], ids=lambda page: page.name
)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")  # SHAP would otherwise open a window, and wait for it to be closed.
    monkeypatch.setattr(plans, "_step_limit", lambda *_: 300)
    names, (x, y) = {"__name__": "example"}, base(40)
    for own_file in ("measurements.csv", "new.csv", "test.csv") if page.name == "README.md" else ():
        pl.DataFrame(x).with_columns(strength=y).write_csv(own_file)
    for language, code in BLOCKS[page]:
        if language == "toml":
            Path("study.toml").write_text(code)
        if language == "python":
            exec(code, names)
        for program, *arguments in commands_in(code) if language == "sh" else ():
            assert program == "stratagp"
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.stderr


def test_every_block_is_run_or_is_text_whose_commands_and_flags_exist():
    commands, blocks = get_command(app).commands, [block for blocks in BLOCKS.values() for block in blocks]
    assert {language for language, _ in blocks} == {"python", "sh", "toml", "text"}
    text = "".join(code for language, code in blocks if language == "text")
    shown = re.findall(r"\bstratagp (\w+)(.*)", text)
    assert shown
    for name, arguments in shown:
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {*re.findall(r"--[\w-]+", arguments)} <= flags


@pytest.mark.slow
def test_the_example_of_the_api_gets_a_prediction():
    (request,) = [code for _, code in BLOCKS[ROOT / "docs" / "what-if.md"] if code.startswith("curl")]
    ((_, address, _, body),), (inputs, measured) = commands_in(request), batches()
    model = DeepGPRegressor(effort="quick").fit(inputs["heat", "salt"], measured["strength"])
    with serving(create_app(model)) as client:
        (row,) = client.answer(address.removeprefix("http://127.0.0.1:8000"), **json.loads(body))["rows"]
    assert row["strength_lower"] < row["strength_mean"] < row["strength_upper"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
