import datetime as dt
import gzip
import io
import sys
import zipfile

import openpyxl
import polars as pl
import pytest
from table_builders import parquet, read, values, workbook

from stratagp.common.errors import InputError
from stratagp.encoding import InputEncoder, find_leaks, infer_task
from stratagp.tables import read_table, write_tables
from stratagp.tables.formats import sheets, sources

__all__ = ["read"]
CLEAN = "size,kind,count\n1.5,café,1200\n-2.25,tea,7\n3.5,tea,\n"
VALUES = {"size": [1.5, -2.25, 3.5], "kind": ["café", "tea", "tea"], "count": [1200, 7, None]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "Prices, by the cup\n\n" + CLEAN,
        "Exported,2024-01-01,\nRows,3,\n,,\n" + CLEAN,
        "# a comment, with, commas\n" + CLEAN.replace("7\n", "7\n# another\n"),
        "Measures,,Measures\n" + CLEAN,
        CLEAN.replace("count\n", "count\n-,,-\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n") + ",,,\n",
        CLEAN + "2.75,Total,1207\n",
        CLEAN + ",,\nSource: our own survey,,\n",
        "size;kind;count\n1,5;café;1.200\n−2,25;tea;7\n3,5;tea;#N/A\n",
        'size,kind,count\n1.5,"café" ,"1,200"\n(2.25),tea,7\n3.5,tea,?\n',
        "size  kind\tcount\n 1.5 café 1200\n-2.25 tea 7\n3.5 tea NA \n",
        "size,kind,count\n1.5 kg,café,$1200\n-2.25 kg,tea,$7\n3.5 kg,tea,-\n",
        "|size|kind|count|\n|---|:--|--:|\n|1.5|café|1200|\n|-2.25|tea|7|\n|3.5|tea||\n",
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode("utf-16"), mtime=0),
        parquet(pl.DataFrame(VALUES)),
    ],
    ids=lambda content: "text" if isinstance(content, str) else "bytes",
)
def test_a_variant_reads_as_its_clean_twin(read, content):
    assert values(read(content)) == VALUES


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert values(read_table("-")) == VALUES


def test_lines_count_titles_blanks_and_line_breaks_in_cells(read):
    table = read('Title\n\na,b\n1,"two\nlines"\n\n02,x\n')
    assert table.lines.tolist() == [4, 7]
    assert table.cells["a"].to_list() == ["1", "02"]


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ('a,b\n"1,234",x\n', "Line 2, column 'a'.*--decimal", {"decimal": "comma"}, [1.234]),
        ("a;b\n1.234;x\n", "Line 2, column 'a'.*--decimal", {"decimal": ","}, [1234]),
        ("a,b\n03/04/2020,x\n", "Line 2.*'a'.*--date-order", {"date_order": "mdy"}, [dt.date(2020, 3, 4)]),
        ("a,b\n1,2\n3\n5,6\n", "Line 3.*'b'.*--ragged", {"ragged": "pad"}, [1, 3, 5]),
        ("a,b\n1,2\n3,4,4\n5,6\n", "Line 3.*'b'.*--ragged", {"ragged": "skip"}, [1, 5]),
        ("a,a\n1,2\n", "Line 1.*'a'.*--repeated-names", {"repeated_names": "number"}, [1]),
        ("a\n1\nlow\n3\n4\n", "Line 3, column 'a' holds 'low'", {"missing": ["LOW"]}, [1, None, 3, 4]),
        ("a\n1\n2\n3+\n1\n", "Line 4.*--categorical", {"categorical": ["A"]}, ["1", "2", "3+", "1"]),
        ("a,b\nmm,kg\n1,2\n3,4\n", "Line 2.*--units-row", {"units_row": True}, [1, 3]),
        ("a,2020,2021\n1,7,3\n2,8,4\n", "Line 1.*--header", {"header": True}, [1, 2]),
        ("a,b\n1,2\ninf,3\n", "Line 3.*infinity", {"missing": ["inf"]}, [1, None]),
        ("a\n1\n2\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [1, 2]),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(read, content, message, options, expected):
    with pytest.raises(InputError, match=message):
        read(content)
    assert values(read(content, **options))["a"] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no data rows"),
        ('a,b\n1,"open\n2,x\n', "Line 2 .* quote"),
        ("a,b\n5 kg,x\n7 kg,x\n300 g,x\n", "Line 4.*'kg'"),
        ("a;b\n1,5;x\n2,5;x\n3.5;x\n", "Line 4.*decimal mark"),
        ("a,b\n2020-01-31,x\n2020-02-31,x\n", "Line 3.*not a date"),
        ("a,b\n2020-02-30,x\n", "Line 2.*not a date"),
        ("a,b\n1,5,2\n3,5,4\n", "Line 2 has 3 cells"),
        ("Title\na,b,c\n1,2\n3,4\n", "Line 3 has 2 cells"),
        (",".join(str(400 + n**1.5) for n in range(12)) + "\n" + "1,0," * 5 + "1,0\n", "--header"),
        (bytes(range(1, 120)), "not a workbook, Parquet, or text"),
        ('[{"a": 1}]', "JSON"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        (parquet(pl.DataFrame(VALUES))[:-20], "cut short"),
        (b"PK\x03\x04 and nothing more", "not a workbook"),
        ("a,b\n1," + "x" * 140_000, "131,072"),
        ('a,b\n1,"' + "x" * 140_000 + '"', "131,072"),
        ("1," * 20_001, "20,000 columns"),
    ],
    ids=lambda case: ascii(case[:16]),
)
def test_a_broken_file_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_decompressed_size_is_limited(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 10_000)
    monkeypatch.setattr(sheets, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 20_000)
    for content in (gzip.compress(b"1\n" * 10_000), stream.getvalue()):
        with pytest.raises(InputError, match="decompressed"):
            read(content)


def test_a_vast_sparse_sheet_is_refused(read):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD4000"] = 1
    book.save(stream := io.BytesIO())
    with pytest.raises(InputError, match="cells on one sheet"):
        read(stream.getvalue())


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((text, dt.date(2024, 1, 31)) for text in ("31/1/24", "1/31/2024", "2024/01/31", "Jan 31, 2024")),
        ("31-Jan-24", dt.date(2024, 1, 31)),
        ("3rd Sept. 2024", dt.date(2024, 9, 3)),
        ("13.2.69", dt.date(1969, 2, 13)),
        *((text, text) for text in ("10.1.20.3", "12 may 5", "-05:00", "P1D")),
        ("2024-02", dt.date(2024, 2, 1)),
        ("03.04.2020", dt.date(2020, 4, 3)),
        ("1/31/2024 12:05 AM", dt.datetime(2024, 1, 31, 0, 5)),
        ("2024-01-31T13:00:00+02:00", dt.datetime(2024, 1, 31, 11, tzinfo=dt.UTC)),
        ("1:45 pm", dt.time(13, 45)),
        ("30:00:00", dt.timedelta(hours=30)),
        ("7.3%", 0.073),
        ("1'234.5", 1234.5),
        ("12,34,567", 1234567),
        ("TRUE", True),
    ],
)
def test_spellings_of_a_cell(read, cell, expected):
    assert values(read(f"a\tb\n{cell}\t1\n"))["a"] == [expected]


def test_one_column_keeps_its_blank_rows_and_its_commas(read):
    assert values(read("body mass\n1,5\n\n2,25\n\n")) == {"body mass": [1.5, None, 2.25]}


def test_columns_without_a_header_are_numbered(read):
    assert values(read("1.5 2\n3 4\n")) == {"1": [1.5, 3], "2": [2, 4]}
    assert values(read("# x y\n1.5 2\n3 4\n")) == {"x": [1.5, 3], "y": [2, 4]}


def test_names_are_resolved_and_dropped_columns_cannot_fail(read):
    table = read("Body Mass,bad\n1,1\n2,oops\n3,3\n", drop=["BAD"])
    assert table.column(" body mass") == "Body Mass"
    assert (table.frame.columns, table.cells.columns) == (["Body Mass"], ["Body Mass", "bad"])
    with pytest.raises(InputError, match="Did you mean 'Body Mass'"):
        table.column("bodymas")


def test_a_workbook_keeps_every_digit_and_finds_its_sheet(read):
    rows = [
        [1e-20, 1.234, dt.date(2020, 1, 2), dt.time(3, 4), True, "1.234"],
        [0.1234567890123456, 2.345, dt.date(2020, 1, 3), dt.time(15, 0), False, "2,5"],
    ]
    content = workbook(Notes=[["Read me first"]], Data=[["Title"], [], list("abcdef"), *rows])
    table = read(content)
    assert table.frame.rows() == [(*rows[0][:5], 1234), (*rows[1][:5], 2.5)]
    assert table.lines.tolist() == [4, 5]
    with pytest.raises(InputError, match="'Notes', 'Data'"):
        read(content, sheet="Sums")


TRAINING = "y;x;code;day\n1;1.200,5;A;31/01/2020\n2;3,5;7;01/02/2020\n3;4;B;02/02/2020\n4;4;C;02/02/2020\n"


@pytest.mark.parametrize(
    "content",
    [
        "y;x;code;day\n;1.234;7;03/04/2020\n",
        "DAY;extra;code;X\n03/04/2020;1,2,3;7;1.234\n",
        "1.234;7;03/04/2020\n",
        "9;1.234;7;03/04/2020\n",
        "x,code,day\n1234.0,7,2020-04-03\n",
        workbook(Data=[["x", "code", "day"], [1234, 7, dt.date(2020, 4, 3)]]),
        parquet(pl.DataFrame({"x": [1234.0], "code": ["7"], "day": [dt.date(2020, 4, 3)]})),
    ],
    ids=range(7),
)
def test_one_row_is_read_by_the_rules_of_training(read, content):
    table = read(content, rules=read(TRAINING, targets=["y"]))
    assert table.frame.select("x", "code", "day").rows() == [(1234, "7", dt.date(2020, 4, 3))]


def test_another_dialect_does_not_inherit_the_spelling_of_training(read):
    training = read(TRAINING, targets=["y"])
    assert values(read("x,code\n1.234,7\n", rules=training))["x"] == [1.234]
    assert values(read(workbook(Data=[["x", "code"], [1.234, 7]]), rules=training))["x"] == [1.234]
    for content, message in [
        ("x,day\n1,03/04/2020\n", "--date-order"),
        ("x\tcode\n1.234\t7\n", "--decimal"),
        ("x,code\nheavy,7\n", "Line 2, column 'x'"),
        ("x,code\n5 lb,7\n", "no unit"),
        ("1;2\n", "no header"),
    ]:
        with pytest.raises(InputError, match=message):
            read(content, rules=training)


def test_forced_categories_reach_the_encoder(read):
    training = read("zone,x\n1,5\n2,6\n3,8\n", categorical=["zone"])
    encoder = InputEncoder.fit(training.frame)
    later = read("zone,x\n2.0,6\n", rules=training)
    assert encoder.columns[0].kind == "category"
    assert encoder.transform(later.frame).tolist() == encoder.transform(training.frame)[1:2].tolist()


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_a_name_is_never_a_pattern(read, tmp_path, name):
    rows = [[name, "b"], *([row, 2 * row] for row in range(30))]
    for content in ("\n".join(f"{a},{b}" for a, b in rows), workbook(Data=rows)):
        frame = read(content).frame
        assert InputEncoder.fit(frame).transform(frame).shape == (30, 2)
        assert infer_task(frame.get_column(name))[0] == "regression"
        assert len(find_leaks(frame, name)) == 1
    for suffix in (".csv", ".parquet"):
        write_tables([read(content).cells], path := tmp_path / f"out{suffix}")
        assert values(read_table(path)) == frame.to_dict(as_series=False)


def test_a_row_that_starts_with_a_hash_can_be_data(read):
    assert values(read("c,v\n#ff0000,1\n#fff,\n# 2,3\n"))["c"] == ["#ff0000", "#fff", "# 2"]


def test_a_missing_code_matches_by_value(read):
    assert values(read("a;b\n-999,0;-999.0\n1;2\n", missing=["-999"])) == {"a": [None, 1], "b": [None, 2]}


def test_damaged_rules_are_refused(read):
    training = read(CLEAN)
    training.rules["columns"][0]["kind"] = "other"
    with pytest.raises(InputError, match="damaged"):
        read(CLEAN, rules=training)
