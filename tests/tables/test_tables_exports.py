"""Text as laboratories, loggers, R and NumPy write it."""

import datetime as dt

import pytest
from commanding import run
from table_builders import noted, read, values

from stratagp.common.errors import InputError
from stratagp.encoding import InputEncoder
from stratagp.encoding.values import measured_values

__all__ = ["read"]
NUMBERS = "1 7.5 3\n2 1.5 9\n4 2.5 1\n"


@pytest.mark.parametrize(
    ("comments", "names"),
    [
        ("# Tide gauge means\n# date level\n", "123"),
        ("# two words\n", "123"),
        ("# a b c\n# made by hand today\n", "123"),
        ("# Tide gauge means\n# a b c\n", "abc"),
    ],
)
def test_only_the_last_comment_can_be_a_header(read, comments, names):
    table = read(comments + NUMBERS)
    assert (table.frame.columns, table.frame.height) == (list(names), 3)


@pytest.mark.parametrize(
    ("labels", "n_kept"),
    [("Total Average", 0), ("Mean SD N", 0), ("N Mean", 0), ("Min Max", 0), ("Max", 1), ("SD Total", 1), ("S9", 1)],
)
def test_summaries_are_passed_over_with_a_note(read, labels, n_kept):
    table = read("s,a,b\nS0,1,2\nS1,2,3\nS2,5,1\n" + "".join(f"{label},2.5,3\n" for label in labels.split()))
    assert table.frame.height == 3 + n_kept
    assert noted(table, "summary") == (n_kept < len(labels.split()))


def test_a_label_that_recurs_is_no_summary(read):
    assert read("rating,a\nAverage,1\nGood,2\nPoor,3\nAverage,4\n").frame.height == 4


def test_spaces_and_a_tab_both_part_cells(read):
    table = read('12.7   7   0\t"pump A"\n9.9   14   2\t"pump B"\n1.5   3   1\t"pump A"\n')
    assert table.frame.row(1) == (9.9, 14, 2, "pump B")
    assert read("1 234\tx\n5 678\ty\n").frame.rows() == [(1234, "x"), (5678, "y")]


LIMITS = "pb,y\n<0.98,1\n7.3,2\n< 1.5,3\n>100,4\n≤3,5\n<4,6\n"


def test_a_limit_in_an_input_is_a_number_with_a_note(read):
    assert values(table := read(LIMITS))["pb"] == [0.49, 7.3, 0.75, 100, 1.5, 2]
    assert noted(table, "half")
    assert values(read("a,b\n<5,1\n5-10,2\n>10,3\n0,4\n"))["a"] == ["<5", "5-10", ">10", "0"]


def test_a_limit_in_a_target_is_kept(read):
    training = read("pb,y\n1,2\n3,5\n", targets=["pb"])
    for arguments in ({"targets": ["PB"]}, {"rules": training}):
        numbers, sides = measured_values(read(LIMITS, **arguments).target("pb"), "pb")
        assert (numbers[0], sides[0]) == (0.98, -1)
    assert values(read(LIMITS, training, drop=["pb"])) == {"y": [1, 2, 3, 4, 5, 6]}


@pytest.mark.parametrize(("label", "other"), [("-", "+"), ("NA", "EU"), ("Na", "K")])
def test_the_other_labels_can_make_plain_that_one_is_not_empty(read, label, other):
    training = read(f"x,a\n1,{label}\n2,{other}\n3,\n")
    assert values(training)["a"] == [label, other, None]
    assert set(InputEncoder.fit(training.frame).columns[1].levels) == {label, other}
    assert values(read(f"x,a\n1,{label}\n", training))["a"] == [label]
    assert values(read(f"x,a\n1,{label}\n2,{other}\n", missing=[label]))["a"] == [None, other]


def test_a_doubtful_label_is_empty_until_the_flag_says_otherwise(read):
    content = "x,a\n1,NA\n2,red\n3,#N/A\n"
    assert values(table := read(content))["a"] == [None, "red", None]
    assert noted(table, "--categorical")
    assert values(read(content, categorical=["a"]))["a"] == ["NA", "red", None]


@pytest.mark.parametrize("content", ["a,b\nT0,1,2\nT1,3,4\n", '"a","b"\n"7",1,2\n"3",3,4\n', "a b\n7 1 2\n3 3 4\n"])
def test_row_names_get_a_column(read, content):
    table = read(content)
    assert (table.frame.columns, values(table)["a"]) == (["unnamed 1", "a", "b"], [1, 3])
    assert noted(table, "row names")


def test_labels_that_repeat_under_no_name_get_a_column(read):
    table = read("# A trial\n# of two plots\na,b\nnorth,1.5,2\nnorth,3,4\nsouth,5,6\n")
    assert values(table) == {"unnamed 1": ["north", "north", "south"], "a": [1.5, 3, 5], "b": [2, 4, 6]}
    assert noted(table, "one name short")
    with pytest.raises(InputError, match="3 cells"):
        read("plot,mass\nnorth,1,5\nnorth,3,25\nsouth,5,6\n")


@pytest.mark.parametrize("n_more", [0, 5])
def test_a_logger_has_two_rows_of_units(read, n_more):
    def line(*cells, more):
        return ",".join([*cells, *(more.format(n) for n in range(n_more))]) + "\n"

    top = "TOA5,Stn,CR1000,1234,Std.32,CPU:x,5678,Table1\n" + line("TIMESTAMP", "BattV", "AirT", more="v{}")
    top += line("TS", "Volts", "Deg C", more="mV") + line("", "Min", "Avg", more="Avg")
    rows = [line(f"2024-01-0{day} 01:00:00", "7.5", f"{day}", more="1") for day in range(1, 8)]
    table = read(top + "".join(rows))
    assert (table.frame.columns[:3], table.frame.height) == (["TIMESTAMP", "BattV", "AirT"], 7)
    assert noted(table, "units on line 3, 4")
    assert read(top + rows[0], table).frame.rows() == table.frame.rows()[:1]


def test_leading_zeros_draw_a_note(read):
    assert noted(read("zip,y\n02134,1\n10001,2\n"), "leading zeros")
    assert not noted(read("zip,y\n0.5,1\n0,2\n"), "leading zeros")


def test_a_zone_in_a_file_reaches_the_encoder(read):
    zoned, naive = (f"t,y\n2024-01-01 10:00{zone},1\n31 Jan 2024 3:00 pm{zone},2\n" for zone in ("-05:30", ""))
    assert values(read(zoned))["t"][1] == dt.datetime(2024, 1, 31, 20, 30, tzinfo=dt.UTC)
    for first, second in ((zoned, naive), (naive, zoned)):
        with pytest.raises(InputError, match=r"'t' have (a|no) time zone"):
            InputEncoder.fit((training := read(first)).frame).transform(read(second, training).frame)
    with pytest.raises(InputError, match=r"Line 4.*no time zone"):
        read(zoned + "2024-01-02 10:00,3\n")


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize("cells", [["1.5", "2.5", "7"], ["a", "b", "c"]])
def test_a_target_can_be_named_like_a_pattern(tmp_path, in_folder, cells):
    (path := tmp_path / "t.csv").write_text("x,*\n" + "".join(f"{n * 7 % 11},{cells[n % 3]}\n" for n in range(30)))
    shown = run("inspect", tmp_path if in_folder else path, "--target", "*").stdout
    assert "30 rows, 2 columns" in shown
    assert shown.splitlines()[-1].split()[:2] == ["*", "target;"]
