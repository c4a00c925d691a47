"""suggest with a study file, a workbook, and numbers in the columns' own spelling."""

from pathlib import Path

import numpy as np
import openpyxl
import pytest
from commanding import run

STUDY = """
count = 3
drop = ["Notes"]
same = ["Oven"]
goal = { yield = "maximize" }
limit = { impurity = ":2%", dissolved = "yes" }
fix = { substrate = "new" }

[bound]
cat = ["0.5%", "5%"]
oven = [80, 140]
solvent = ["1,4-dioxane", "=THF"]
"""
HEADER = ["Substrate", "Notes", "Cat", "Oven", "Solvent", "Yield", "Impurity", "Dissolved"]
COMMAND = ("suggest", "runs.xlsx", "--study", "study.toml", "--out", "next.xlsx")


def save(rows, name="runs.xlsx"):
    sheet = (book := openpyxl.Workbook()).active
    for row in rows:
        sheet.append(row)
        for cell in sheet[sheet.max_row]:
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
            cell.number_format = "0.0%" if cell.column in (3, 6, 7) else "General"
    book.save(name)


def rows_of(name):
    return [*map(list, openpyxl.load_workbook(name).active.values)]


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(STUDY)
    rows = [
        ["old", "", cat, oven, ["1,4-Dioxane", "=THF"][n % 2], 19 * cat, cat * oven / 150, "yes" if oven > 95 else "no"]
        for n, (cat, oven) in enumerate(np.random.default_rng(0).uniform([0.005, 80], [0.05, 140], (14, 2)).tolist())
    ]
    rows[0][5:] = ["failed", None, None]
    save([HEADER, *rows])


@pytest.mark.slow
def test_a_sheet_is_filled_in_and_read_back():
    run(*COMMAND, "--level", 0.8, "--report", "study.html")
    (header, *rows), sheet = rows_of("next.xlsx"), openpyxl.load_workbook("next.xlsx").active
    assert header[:9] == [*HEADER, "Yield_mean"] and len({row[3] for row in rows}) == 1
    assert all(row[0] == "new" and 0.005 <= row[2] <= 0.05 and row[5:8] == [None] * 3 for row in rows)
    assert {row[4] for row in rows} <= {"1,4-Dioxane", "=THF"} and sheet["E2"].data_type == "s"
    assert "%" in sheet["C2"].number_format and all(0 <= row[10] <= row[11] <= 1 for row in rows)
    page = Path("study.html").read_text(encoding="utf-8")
    assert "80% interval" in page and "95%" not in page.split("<table")[0] and "Impurity at most 2%" in page

    filled = [[*row[:5], 0.31 + n / 50, 0.011, "yes", *row[8:]] for n, row in enumerate(rows)]
    save([header, *filled], "next.xlsx")
    assert "is not overwritten" in run(*COMMAND, code=2).stderr
    save([header, *rows_of("runs.xlsx")[1:], *filled])
    assert "16 results, 0 pending and 1 failed" in run(*COMMAND, "--fix", "oven=100").stderr
    assert {(row[0], row[3]) for row in rows_of("next.xlsx")[1:]} == {("new", 100)}


def test_an_empty_sheet_gives_its_columns_order():
    save([HEADER])
    run(*COMMAND)
    assert rows_of("next.xlsx")[0][:8] == HEADER


def test_a_text_table_is_answered_in_its_own_dialect():
    Path("runs.csv").write_text("heat;y\n20,5 °C;1,5\n30 °C;2\n", encoding="utf-8")
    Path("s.toml").write_text('goal = {y = "maximize"}\nbound = {heat = "20,5:40 °C"}\nstep = {heat = 0.5}', "utf-8")
    header, row = run("suggest", "runs.csv", "--study", "s.toml").stdout.splitlines()
    assert header.startswith("heat;y;y_mean") and " °C;;" in row and "." not in row


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("count", "cuont", "unknown key 'cuont'. Did you mean 'count'?"),
        ("count = 3", 'count = "many"', "key 'count' cannot be 'many'"),
        ("count = 3", "count = ", "not TOML"),
        ("oven = [", "ovem = [", "'ovem', which is not an input. Did you mean 'Oven'?"),
        ('["0.5%", "5%"]', "[0.5, 5]", "would mean 50%. Write it with its sign, as 0.5%"),
        (":2%", ":2", "would mean 200%"),
        ("[80, 140]", "[353, 413]", "far outside its --bound"),
        ("[80, 140]", '["80%", "99%"]', "holds numbers with no unit"),
        ("count = 3", 'report = "runs.xlsx"', "would overwrite an input"),
    ],
)
def test_a_mistake_in_a_study_is_named(old, new, message):
    Path("study.toml").write_text(STUDY.replace(old, new, 1))
    assert message in run(*COMMAND, code=2).stderr and not Path("next.xlsx").exists()
