"""One table, written in many dialects, must read back as the same values."""

import csv
import datetime as dt
import gzip
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from stratagp.tables import read_table

NAMES = ("Größe", "count", "kind of thing", "day")
ROWS = st.tuples(
    st.none() | st.integers(-(10**10), 10**10).map(lambda n: n / 1000),
    st.integers(-(10**7), 10**7),
    st.none() | st.sampled_from(["café", "a, b", 'say "hi"', "x;y", "two\nlines", "naïve €"]),
    st.none() | st.dates(dt.date(1950, 1, 1), dt.date(2050, 1, 1)),
)
# This row shows the decimal mark and the order of dates. Without one like it, a refusal can be right.
WITNESS = (0.5, 3, "tea", dt.date(2020, 1, 31))
DIALECTS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"), (".", "'")]),
        "date": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
        "missing": st.sampled_from(["", "NA", "?", "n/a", "-", "#N/A"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "preamble": st.sampled_from(["", "Survey of things\n\n", "# exported, by a program\n"]),
        "padding": st.sampled_from(["", " "]),
        "empty_column": st.booleans(),
        "empty_rows": st.booleans(),
        "gzip": st.booleans(),
    }
)


def spell(cell, dialect):
    if cell is None:
        return dialect["missing"]
    if isinstance(cell, dt.date):
        return cell.strftime(dialect["date"])
    if isinstance(cell, str):
        return cell
    decimal, thousands = dialect["marks"]
    return f"{cell:,}".translate({ord("."): decimal, ord(","): thousands})


def save(rows, dialect, path):
    text = io.StringIO()
    text.write(dialect["preamble"])
    writer = csv.writer(text, delimiter=dialect["separator"], quoting=dialect["quoting"], lineterminator="\n")
    for row in (NAMES, *rows):
        writer.writerow([spell(cell, dialect) + dialect["padding"] for cell in row] + [""] * dialect["empty_column"])
        text.write("\n" * dialect["empty_rows"])
    data = text.getvalue().replace("\n", dialect["newline"]).encode(dialect["encoding"])
    path.write_bytes(gzip.compress(data) if dialect["gzip"] else data)
    return path


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(ROWS, max_size=8), DIALECTS, DIALECTS)
def test_every_dialect_gives_the_same_values(tmp_path_factory, rows, first, second):
    path, rows = tmp_path_factory.getbasetemp() / "dialect", [*rows, WITNESS]
    training = read_table(save(rows, first, path))
    later = read_table(save(rows, second, path), rules=training.rules)
    for table in (training, later):
        assert tuple(table.frame.columns) == NAMES
        assert table.frame.rows() == rows


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(ROWS, DIALECTS)
def test_a_training_row_on_its_own_reads_as_it_did_in_training(tmp_path_factory, row, dialect):
    path = tmp_path_factory.getbasetemp() / "dialect"
    training = read_table(save([row, WITNESS], dialect, path))
    assert read_table(save([row], dialect, path), rules=training.rules).frame.rows() == [row]
