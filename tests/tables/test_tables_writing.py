import csv
import datetime as dt
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from stratagp.common.errors import InputError
from stratagp.common.messages import printable
from stratagp.tables import check_output, read_table, write_tables

FRAME = pl.DataFrame({"x": [-1.5, 2e-30], "kind": ["a, b", None]})


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".parquet", ".jsonl"])
def test_each_format_reads_back(tmp_path, suffix):
    write_tables([FRAME], path := tmp_path / f"out{suffix}")
    assert read_table(path).frame.equals(FRAME)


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
    with pytest.raises(InputError, match="Cannot write Parquet"):
        write_tables([pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)})], path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
    with pytest.raises(InputError, match=r"'\.xls'"):
        write_tables([FRAME], tmp_path / "out.xls")


@pytest.mark.parametrize(
    ("name", "message"),
    [("in.csv", "overwrite"), ("soft", "overwrite"), ("hard", "overwrite"), (".", "folder"), ("no/x", "not exist")],
)
def test_a_bad_destination_is_refused(tmp_path, name, message):
    (source := tmp_path / "in.csv").write_text("a\n1\n")
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    check_output(tmp_path / "new.csv", source, "-")
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, "-", source)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])
def test_written_text_reads_back_as_its_source(tmp_path, suffix):
    waits = [dt.timedelta(seconds=-1.5), dt.timedelta(days=2, minutes=3), dt.timedelta(0)]
    cells = pl.DataFrame({"=mass": ["-5 kg", "+7 kg", "1 kg"], "sign": ["-ve", "@x", "'=y"], "wait": waits})
    write_tables([cells], path := tmp_path / f"out{suffix}")
    assert read_table(path).frame.equals(cells.with_columns(pl.Series("=mass", [-5, 7, 1])))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_destination_is_an_error_of_the_system(tmp_path):
    (path := tmp_path / "out.parquet").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        write_tables([FRAME], path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("n_frames", [1, 100])
def test_a_full_disk_gives_a_message_and_leaves_no_file(tmp_path, n_frames):
    script = f"""
import pathlib, resource, tempfile, numpy, polars
from stratagp.tables import write_tables
tempfile.tempdir = {str(tmp_path)!r}
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
frames = polars.DataFrame(numpy.random.rand(100_000)).iter_slices(100_000 // {n_frames})
try:
    write_tables(frames, pathlib.Path(tempfile.tempdir, "out.parquet"))
except ValueError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert ("If the disk is full" in result.stdout, result.stderr) == (True, "")
    assert not [*tmp_path.iterdir()]
