import csv

import polars as pl
import pytest

from stratagp.common.errors import InputError
from stratagp.common.messages import printable
from stratagp.tables import check_output, read_table, write_tables

FRAME = pl.DataFrame({"x": [-1.5, 2e-30], "kind": ["a, b", None]})


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".parquet", ".jsonl"])
def test_each_format_reads_back(tmp_path, suffix):
    write_tables([FRAME], path := tmp_path / f"out{suffix}")
    assert (pl.read_ndjson(path) if suffix == ".jsonl" else read_table(path).frame).equals(FRAME)


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas, plain = ["=1+1", "@A1", "-1+A1", " +A1", "\tx"], ["-3", "-1,5", "-1e-3", "-", "a=b"]
    write_tables([pl.DataFrame({"=A1": formulas + plain})], path := tmp_path / "out.csv")
    with path.open(newline="") as stream:
        assert [row[0] for row in csv.reader(stream)] == ["'=A1", *("'" + cell for cell in formulas), *plain]


def test_control_characters_do_not_reach_a_terminal(capsys):
    write_tables([pl.DataFrame({"a\x07": ["\x1b[2Jé\x9b"]})], None)
    assert capsys.readouterr().out == "a\\x07\n\\x1b[2Jé\\x9b\n"
    assert printable("é\x1b\n\u202e") == "é\\x1b\\n\\u202e"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.parquet").write_text("old")
    with pytest.raises(pl.exceptions.PolarsError):
        write_tables([pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)})], path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
    with pytest.raises(InputError, match=r"'\.xlsx'"):
        write_tables([FRAME], tmp_path / "out.xlsx")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in.csv", "overwrite"),
        ("soft", "overwrite"),
        ("hard", "overwrite"),
        (".", "folder"),
        ("no/x", "not exist"),
    ],
)
def test_a_bad_destination_is_refused(tmp_path, name, message):
    (source := tmp_path / "in.csv").write_text("a\n1\n")
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    check_output(tmp_path / "new.csv", source, "-")
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, "-", source)
