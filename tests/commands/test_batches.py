"""Predicting a batch as a business has it: with bad cells, to a workbook, and with a report on prices."""

import datetime as dt
import io
import re
import tempfile

import numpy as np
import openpyxl
import polars as pl
import pytest
from commanding import MODELS, run
from release.write_fixtures import sales
from samples import base, quick_regressor

from stratagp import InputError, reports
from stratagp.tables import workbook_writing, write_tables

# It predicts `price` from `day`, `shop` and `area`, which is in kg.
MODEL = MODELS / "default_regressor.gp"
SPOILT = {3: ("area", "unknown"), 5: ("area", "12 lb"), 6: ("day", "31/02/2023"), 9: ("area", "=tbd")}


def predicted(*arguments, **options):
    return pl.read_csv(io.StringIO(run("predict", *arguments, **options).stdout))


@pytest.fixture
def files(tmp_path):
    """A clean batch, and the same with bad cells."""
    cells = pl.read_csv(io.StringIO(sales(47, 30)), separator=";", infer_schema=False)
    cells.write_csv(tmp_path / "clean.csv", separator=";")
    for row, (name, cell) in SPOILT.items():
        cells[row, name] = cell
    cells[3, "day"] = "soon"
    cells.write_csv(tmp_path / "spoilt.csv", separator=";")
    return tmp_path / "clean.csv", tmp_path / "spoilt.csv"


def test_bad_rows_get_their_reasons_and_the_others_their_predictions(files):
    assert "--skip-bad-rows" in run("predict", MODEL, files[1], code=2).stderr
    result, clean = run("predict", MODEL, files[1], "--skip-bad-rows"), predicted(MODEL, files[0])
    got, is_good = pl.read_csv(io.StringIO(result.stdout)), ~np.isin(np.arange(30), list(SPOILT))
    assert got.filter(is_good).drop("skip_reason").equals(clean.filter(is_good))
    assert got["skip_reason"].is_null().to_list() == got["price_mean"].is_not_null().to_list() == is_good.tolist()
    for row, (name, cell) in SPOILT.items():
        assert f"Column '{name}' holds '{cell}'" in got["skip_reason"][row]
        assert got[name][row].lstrip("'") == cell
    assert "'soon'" in got["skip_reason"][3]
    assert "Skipped 4 of 30 rows" in result.stderr
    assert "95% interval" in result.stderr


def test_a_piece_with_no_good_row_does_not_end_a_folder(files, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    lines = files[1].read_text().splitlines()
    (folder / "1.csv").write_text("\n".join([lines[0], lines[4]]))
    (folder / "2.csv").write_text("\n".join(lines[:4]))
    run("predict", MODEL, folder, "--skip-bad-rows", "--out", out := tmp_path / "out.parquet")
    assert pl.read_parquet(out)["price_mean"].is_null().to_list() == [True, False, False, False]
    assert "Every row" in run("predict", MODEL, folder / "1.csv", "--skip-bad-rows", "--out", out, code=2).stderr
    assert len(pl.read_parquet(out)) == 4


def test_a_model_from_python_skips_the_cells_that_it_refuses_itself(tmp_path):
    x, y = base(30)
    (model := quick_regressor(max_steps=5).fit(pl.DataFrame(x, ["a", "b"]), y)).save(tmp_path / "m.gp")
    got = predicted(tmp_path / "m.gp", "-", "--skip-bad-rows", stdin="a,b\nlow,1\nhigh,1\n0.5,1\nlow,0\nmid,inf\n")
    assert got["y_mean"].to_list() == [None, None, pytest.approx(model.predict([[0.5, 1]])[0]), None, None]
    assert "'high'" in got["skip_reason"][1]


def test_faults_of_the_whole_file_are_still_refused():
    told = run("predict", MODEL, "-", "--skip-bad-rows", stdin="shop,area\nshop b,41\n", code=2).stderr
    assert re.search("lacks 1 column.*'day'.*leave their cells empty", told)
    assert predicted(MODEL, "-", stdin="shop,area,day\nshop b,41,\n")["price_mean"].is_finite().all()
    told = run("predict", MODEL, "-", "--skip-bad-rows", stdin="shop,area,day\nshop b,41,01/02/2023\n", code=2).stderr
    assert "--date-order" in told


def test_a_workbook_has_numbers_dates_and_text(files, tmp_path):
    run("predict", MODEL, files[1], "--skip-bad-rows", "--out", tmp_path / "out.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    columns, clean = dict(zip(header, zip(*rows, strict=True), strict=True)), predicted(MODEL, files[0])
    assert columns["price_mean"][:4] == (*map(pytest.approx, clean["price_mean"][:3]), None)
    assert columns["day"][0] == dt.datetime.strptime(clean["day"][0], "%d/%m/%Y")
    assert "'=tbd'" in columns["skip_reason"][9]
    # And such a workbook can be read again.
    again = predicted(MODEL, tmp_path / "out.xlsx", *(part for name in header[4:] for part in ("--drop", name)))
    np.testing.assert_allclose(again["price_mean"][:3], clean["price_mean"][:3])


def test_a_workbook_loses_nothing_and_runs_nothing(tmp_path):
    zoned = dt.datetime(2024, 1, 2, tzinfo=dt.UTC)
    frame = pl.DataFrame(
        {"=a": ["=1+1"], "b": ["#N/A"], "id": [2**60], "c": ["\x1b"], "t": [zoned], "d": [dt.date(1850, 1, 1)]}
    )
    write_tables([frame], tmp_path / "t.xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "t.xlsx").active.rows
    assert {cell.data_type for cell in header + row} == {"s"}
    assert [cell.value for cell in row] == ["=1+1", "#N/A", str(2**60), "\\x1b", str(zoned), "1850-01-01"]


def test_what_no_sheet_holds_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook_writing, "_MOST_ROWS", 3)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for frames, message in (
        ([pl.DataFrame({"a": [1, 2]})] * 2, "at most 3 rows"),
        ([pl.DataFrame({"a": ["x" * 40_000]})], "too long"),
    ):
        with pytest.raises(InputError, match=message):
            write_tables(frames, tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_price_report_has_plain_numbers_and_only_the_categories_that_matter_or_miss(tmp_path):
    def houses(n_rows, seed):
        generator = np.random.default_rng(seed)
        levels = {"street": 2, "agent": 3, "door": 40}
        X = pl.DataFrame(
            {name: [f"{name}{n}" for n in generator.integers(count, size=n_rows)] for name, count in levels.items()}
        )
        X = X.with_columns(distance=generator.random(n_rows))
        return X, 2e6 - 9e5 * X["distance"] + 4e5 * (X["street"] == "street0") + 3e4 * generator.normal(size=n_rows)

    model, (X, y) = quick_regressor().fit(*houses(200, 0)), houses(400, 1)
    reports.write_report(reports.assess(model, X, y + 2e5 * (X["agent"] == "agent2")), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    table = page.partition("Coverage within categories")[2].partition("</table>")[0]
    assert re.findall(r"<tr><td>\w+</td><td>(\w+)", table)[0] == "agent2"
    assert sorted(re.findall(r"<tr><td>\w+</td><td>(\w+)", table)) == ["agent2", "street0", "street1"]
    assert page.index("Effect of distance") < page.index("Coverage within categories")
    assert re.search(r"distance [-+]\d+,\d{3}", page)
    assert not re.search(r"\de[-+]0\d", re.sub('src="[^"]*"', "", page))
