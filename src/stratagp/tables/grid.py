"""The intermediate forms of a file as it is read: a `Grid` of raw cells, and then a `Body` of named columns."""

from dataclasses import dataclass, field

import polars as pl

from stratagp.encoding.cells import nameless

# A file's dialect is its separator, or one of these words, which model files store. TYPED covers every format whose
# columns have types.
WORKBOOK, TYPED = "workbook", "parquet"
# The text given to a workbook's formula cell that has no saved value.
UNSAVED = "=(no saved value)"
# Text that a spreadsheet would run as a formula. Writing puts a ' before it, and reading removes that again.
FORMULA = r"'*(?:\s*[-=+@＝＋－＠]|[\t\r])"
ESCAPED = f"^'({FORMULA})"


@dataclass(frozen=True)
class Grid:
    """Every row of a file as a list of text cells, including titles and blank rows.

    `numbers` has the same layout as `rows`, and holds the cells that a workbook stored as numbers. For those, the
    decimal mark need not be guessed.
    """

    rows: pl.Series
    lines: pl.Series
    dialect: str
    numbers: pl.DataFrame | None = None
    separator: str | None = None  # Only a text file has one.
    starts_quoted: bool = False  # Whether some line of a text file begins with a quoted cell.
    continues: bool = False  # Whether the file has more rows after these.


@dataclass(frozen=True)
class Body:
    """The table itself, with named columns and only the rows of data."""

    cells: pl.DataFrame
    lines: pl.Series
    dialect: str
    header: bool = True
    units: list[str] = field(default_factory=list)
    numbers: pl.DataFrame | None = None
    # For reading later pieces of the file: the header's cells, the number of cells in a row, and each column's name by
    # its index.
    titles: list[str] | None = None
    width: int = 0
    names: dict[int, str] = field(default_factory=dict)
    # For each column that no model can use, a description of what it holds.
    unusable: dict[str, str] = field(default_factory=dict)

    def column(self, name: str) -> pl.Series:
        return nameless(self.cells.get_column(name))


def line_word(dialect: str) -> str:
    """Return the word by which messages refer to a row of this dialect: "Line" in text, and otherwise "Row"."""
    return "Row" if dialect in (WORKBOOK, TYPED) else "Line"
