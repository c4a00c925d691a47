"""Workbooks, typed files and folders, and that all of them read alike."""

import bz2
import datetime as dt
import gzip
import json
import lzma
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.datetime import MAC_EPOCH
from table_builders import (
    edited,
    feather,
    noted,
    ods,
    old_workbook,
    parquet,
    read,
    values,
    with_arrow_schema,
    workbook,
    zipped,
)

from stratagp.common.errors import InputError
from stratagp.tables import TableFiles, read_table
from stratagp.tables.formats import reader

__all__ = ["read"]
PLAIN = pl.DataFrame({"PAR1": [1.5, 2.5], "b": ["x", "é"]})
COLUMNS = [
    st.integers(-(10**9), 10**9).map(lambda n: n / 1000),
    st.integers(-(10**12), 10**12),
    st.sampled_from(["café", "a, b", 'say "hi"', "two\nlines", "上海", "😀"]),
    st.booleans(),
    st.dates(dt.date(1950, 1, 1), dt.date(2050, 1, 1)),
    st.integers(1, 10**9).map(lambda n: dt.datetime(2000, 1, 1) + dt.timedelta(seconds=n)),
    st.integers(0, 1439).map(lambda n: dt.time(n // 60, n % 60)),
]


@st.composite
def frames(draw):
    n_rows, kinds = draw(st.integers(1, 25)), draw(st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=4))
    cells = [[draw(kind), *(draw(st.none() | kind) for _ in range(n_rows - 1))] for kind in kinds]
    # A row with nothing in it cannot be written in every format.
    return pl.DataFrame({"n": [0.5 + n for n in range(n_rows)]} | dict(zip("abcd", cells, strict=False)))


@settings(max_examples=15)
@given(frames(), st.sampled_from(["utf-8", "utf-16", "utf-32"]))
@pytest.mark.slow
def test_any_table_reads_the_same_in_every_format_whole_or_streamed(tmp_path_factory, frame, encoding):
    path, text = tmp_path_factory.getbasetemp() / "any", frame.write_csv().encode(encoding)
    sheet = workbook(Data=[frame.columns, *frame.rows()])
    for content in (text, gzip.compress(text), sheet, parquet(frame), feather(frame), frame.write_ndjson().encode()):
        path.write_bytes(content)
        whole = read_table(path)
        assert (whole.frame.columns, whole.frame.rows()) == (frame.columns, frame.rows())
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (("PIECE_BYTES", 200), ("PIECE_CELLS", 40), ("MOST_WHOLE_PIECES", 0)):
                patch.setattr(reader, name, value)
            assert TableFiles(path).scan().table.frame.equals(whole.frame)
            assert [row for part in TableFiles(path).tables(whole.rules) for row in part.frame.rows()] == frame.rows()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("content", [PLAIN.write_csv().encode(), parquet(PLAIN)], ids=["text", "parquet"])
def test_content_decides_the_format_in_a_folder_as_elsewhere(tmp_path, pack, content):
    (tmp_path / "part.csv.gz").write_bytes(pack(content))
    for path in (tmp_path, tmp_path / "part.csv.gz"):
        assert TableFiles(path).scan().table.frame.equals(PLAIN)


def test_utf_16_with_no_mark_needs_the_flag_either_way(tmp_path):
    (tmp_path / "t.csv").write_bytes(PLAIN.write_csv().encode("utf-16-le"))
    for path in (tmp_path, tmp_path / "t.csv"):
        with pytest.raises(InputError, match="--encoding"):
            TableFiles(path).scan()
        assert TableFiles(path, encoding="utf-16-le").scan().table.frame.equals(PLAIN)


@pytest.mark.parametrize(
    ("content", "name"),
    [(zipped({"t.csv": "a\n1\n"}), "zip archive"), (b"\x28\xb5\x2f\xfd", "zstd"), (b'{\n"a": 1}', "JSON")],
    ids=range(3),
)
def test_another_format_is_named(read, content, name):
    with pytest.raises(InputError, match=name):
        read(content)


@pytest.mark.parametrize("epoch", [None, MAC_EPOCH])
@pytest.mark.parametrize(
    ("days", "number_format", "expected"),
    [
        (9.58 / 86_400, "mm:ss.00", dt.time(0, 0, 9, 580_000)),
        (0.0625, "h:mm", dt.time(1, 30)),
        (-0.0625, "[h]:mm:ss", dt.timedelta(hours=-1.5)),
        (400, "[h]:mm", dt.timedelta(days=400)),
        (dt.date(2020, 2, 3), "d-mmm-yy", dt.date(2020, 2, 3)),
    ],
)
def test_a_sheet_gives_the_times_that_it_shows(read, epoch, days, number_format, expected):
    content = workbook(formats={"A": number_format}, epoch=epoch, Data=[["t", "y"], [days, 1]])
    assert values(read(content))["t"] == [expected]


@pytest.mark.parametrize("code", [27, 31, 36, 50, 58, 71, 81])
def test_east_asian_dates_are_dates(read, code):
    content = workbook(formats={"A": "d-mmm-yy"}, Data=[["t", "y"], [dt.date(2020, 2, 3), 1]])
    assert values(read(edited(content, b'numFmtId="15"', b'numFmtId="%d"' % code)))["t"] == [dt.date(2020, 2, 3)]


def test_xls_and_ods_give_times_percentages_and_merged_cells(read):
    cells = {(0, 0): ("t", ""), (0, 1): ("p", ""), (1, 0): (0.0625, "h:mm"), (1, 1): (0.4, "0%"), (2, 1): (0.5, "0%")}
    percent = 't:value-type="percentage" t:value="{}"'.format
    time = 't:value-type="time" t:time-value="PT01H30M00S" t:number-rows-spanned="2"'
    for content in (old_workbook(cells, [(1, 2, 0, 0)]), ods("tp", [time, percent(0.4)], ["", percent(0.5)])):
        table = read(content)
        assert table.frame.rows() == [(dt.time(1, 30), 0.4), (dt.time(1, 30), 0.5)]
        assert table.rules["columns"][1]["unit"] == "%"


def test_a_merged_value_holds_for_its_range_but_a_title_stays_one(read):
    rows = [["Trial"], ["temp", "x", "y"], [20, 1, 2], [None, 3, 4], [30, 5], [None, 6, 7], [], ["See the lab book"]]
    table = read(workbook(merged=["A1:C1", "A3:A4", "A5:A6", "B5:C5", "A8:C8"], Data=rows))
    assert table.frame.rows() == [(20, 1, 2), (20, 3, 4), (30, 5, 5), (30, 6, 7)]
    assert noted(table, "3 merged ranges")


@pytest.mark.parametrize("error", [b"#SPILL!", b"#CALC!"])
def test_any_error_of_a_spreadsheet_is_an_empty_cell(read, error):
    content = edited(workbook(Data=[["a", "b"], [1, 2], ["#REF!", 3]]), b"#REF!", error)
    marked = 't:value-type="float" t:value="0" xmlns:c="calc" c:value-type="error"'
    for each in (content, ods("ab", "12", [marked, "3"]), b"a,b\n1,2\n" + error + b",3\n"):
        assert values(read(each))["a"] == [1, None]


def test_percentages_are_never_taken_for_a_hundred_times_as_much(read):
    def sheet(value, number_format="General"):
        return workbook(formats={"A": number_format}, Data=[["h", "y"], [value, 1]])

    for training in (read("h,y\n57%,1\n"), read(sheet(0.57, "0%"))):
        for later in ("h,y\n45%,1\n", sheet(0.45, "0.0%"), sheet(0.45), parquet(pl.DataFrame({"h": [0.45]}))):
            assert values(read(later, training))["h"] == [0.45]
        for later in ("h,y\n57,1\n", sheet(57), parquet(pl.DataFrame({"h": [57]})), '{"h": 57}'):
            with pytest.raises(InputError, match=r"'h' holds '57'.*'%'"):
                read(later, training)
    with pytest.raises(InputError, match="no unit"):
        read(sheet(0.57, "0%"), read("h,y\n57,1\n"))


def test_unusual_arrow_types_are_read_or_refused_by_name(read):
    def typed(name, cells):
        return PLAIN.with_columns(c=pl.Series(cells).ext.to(pl.Extension(name, pl.Series(cells).dtype)))

    assert values(read(parquet(typed("arrow.json", ["{}", "[]"]))))["c"] == ["{}", "[]"]
    moments = pl.Series("c", [dt.datetime(2020, 1, 1, tzinfo=dt.UTC)] * 2).dt.convert_time_zone("Israel")
    offset = with_arrow_schema(parquet(PLAIN.with_columns(moments)), b"Israel", b"+05:30")
    assert values(read(offset))["c"] == moments.to_list()
    decimals = feather(PLAIN.with_columns(c=pl.Series([Decimal(1)] * 2, dtype=pl.Decimal(37, 2))))
    for content in (parquet(typed("pandas.period", [600, 601])), decimals.replace(b"\x25\0\0\0", b"\x32\0\0\0")):
        with pytest.raises(InputError, match=r"Column 'c' holds .*--drop"):
            read(content)
        assert read(content, drop=["c"]).frame.equals(PLAIN)


def test_files_of_a_folder_may_differ_in_zone_and_enum(tmp_path):
    def write(name, zone):
        moment = pl.lit(dt.datetime(2020, 1, 1, 9)).dt.replace_time_zone(zone)
        pl.select(t=moment, e=pl.lit(name, pl.Enum([name]))).write_parquet(tmp_path / f"{name}.parquet")

    write("a", "Asia/Tokyo")
    write("b", "UTC")
    assert [(t.hour, e) for t, e in TableFiles(tmp_path).scan().table.frame.rows()] == [(0, "a"), (9, "b")]
    write("c", None)
    with pytest.raises(InputError, match=r"'c\.parquet': Column 't' .* zone"):
        TableFiles(tmp_path).scan()


@pytest.mark.parametrize(
    "content", [b"1.5,7\n", parquet(pl.DataFrame({"1": [1.5], "2": [7]}))], ids=["text", "parquet"]
)
def test_folder_names_are_columns(tmp_path, content):
    for folder in ("year=2020/site=a%20b", "year=2021/site=__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part.dat").write_bytes(content)
    table, expected = TableFiles(tmp_path).scan().table, [(1.5, 7, 2020, "a b"), (1.5, 7, 2021, None)]
    assert table.frame.rows() == expected
    assert [part.frame.row(0) for part in TableFiles(tmp_path).tables(table.rules)] == expected
    (tmp_path / "_delta_log").mkdir()
    for path in (tmp_path, tmp_path / "year=2020"):
        with pytest.raises(InputError, match=r"Delta Lake.*deleted rows"):
            TableFiles(path).scan()


LONG = "x" * 32_000


@pytest.mark.parametrize(
    "build",
    [
        lambda: edited(workbook(Data=[[1], [2]]), b'r="A2"', b"r='XFD1048576'"),
        lambda: old_workbook({(0, 0): (1, ""), (65_535, 255): (1, "")}),
        lambda: old_workbook({(row, 0): (LONG, "") for row in range(1000)}),
        lambda: ods(["a"], ['t:value-type="float" t:value="1" t:number-columns-repeated="9"'], repeats=10**6),
        lambda: parquet(pl.select(t=pl.repeat(LONG, 5000, dtype=pl.Categorical))),
        lambda: parquet(pl.select(t=pl.repeat(False, 20_000_000).implode())),
        lambda: feather(pl.select(t=pl.repeat(0.0, 20_000_000)), compression="zstd"),
        lambda: gzip.compress(b"1,2\n" * 5_000_000),
    ],
    ids=["xlsx", "xls", "shared text", "ods", "parquet", "list", "feather", "gzip"],
)
def test_a_small_file_that_expands_is_refused(read, build):
    with pytest.raises(InputError, match="which is the limit"):
        read(build())


def test_a_formula_with_no_saved_value_is_named_if_its_column_is_used(read, tmp_path):
    rows = [["a", "b"], [1, 2], [3, "=A3*2"], [5, 6]]
    for content in (workbook(Data=rows), ods(["a", "b"], ["1", "2"], ["3", 't:formula="of:=[.A3]*2"'], ["5", "6"])):
        with pytest.raises(InputError, match="Row 3, column 'b' holds a formula whose value was never saved"):
            read(content)
        (tmp_path / "book").write_bytes(content)
        assert read_table(tmp_path / "book", drop=["b"]).frame["a"].to_list() == [1, 3, 5]
    assert len(read(workbook(Data=[["a", "b"], ["x", 2], ["y", 4], ["z", 5], ["Total", "=SUM(B2:B4)"]])).frame) == 3


def test_no_break_spaces_in_a_label_are_ordinary_ones(read):
    assert read("site,n\nNew York,1\nNew\u00a0York\u00a0,2\n".encode()).frame["site"].to_list() == ["New York"] * 2


@pytest.mark.parametrize("units", [",-,-", "–,–,–", "[-],,[-]"])
def test_a_row_of_dashes_under_a_later_files_header_is_passed_over(units, tmp_path):
    (tmp_path / "first.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    (tmp_path / "later.csv").write_text(f"a,b,c\n{units}\n7,8,9\n", encoding="utf-8")
    later = read_table(tmp_path / "later.csv", rules=read_table(tmp_path / "first.csv").rules)
    assert (later.frame.rows(), later.lines.tolist()) == ([(7, 8, 9)], [3])
    assert noted(later, "Passed over the units")


def test_nan_in_json_lines_is_an_empty_cell_and_stays_text_in_a_string(read):
    note = 'NaN \\" -Infinity \\'
    records = [{"x": float("nan"), "NaN": note}, {"x": 1.5, "NaN": "fine"}]
    assert values(read("\n".join(map(json.dumps, records)))) == {"x": [None, 1.5], "NaN": [note, "fine"]}


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ('{"x": 1.5}\n{"x": -Infinity}', "2, column 'x' holds '-inf'"),
        ('{"x": 1}\n\n{"x": 2,}', "line 3 is not a valid JSON object"),
        ('{"x": 1}\n[2]', "line 2 is not a valid JSON object"),
        ('// exported\r\n{"x": 1}', "line 1 is not a valid JSON object"),
        ('```json\n{"x": 1}\n```', "line 1 is not a valid JSON object"),
    ],
)
def test_a_fault_in_json_lines_is_named_with_its_line(read, content, told):
    with pytest.raises(InputError, match=told):
        read(content)
