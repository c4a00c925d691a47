"""Finding where the table starts, and whether its first row names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from stratagp.common.errors import InputError
from stratagp.common.names import fold
from stratagp.encoding.cells import MISSING, MISSING_AMONG_NUMBERS
from stratagp.tables.grid import UNSAVED
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import Rules

_VALUE = re.compile(
    r"[-+−($€£¥ ]{0,3}[.,]?\d[\d.,'’:/\s-]*(e[-+]?\d+|t\d[\d:.+z-]*|[ap]m|[%$€£)]|(?<=\s)\S{1,8})?|"
    r"[-+]?inf(inity)?|true|false|(\d\d?[ -])?[a-z]{3,9}[ -](\d\d?,? )?\d{4}|\d\d?-[a-z]{3}-\d\d"
)


def is_value(cell: str) -> bool:
    """Return whether a cell looks like a number, a date or a truth value, and not like a name."""
    return cell == UNSAVED or (len(cell) < 60 and bool(_VALUE.fullmatch(cell.lower())))


def usual_width(rows: list[list[str]]) -> int:
    """Return the commonest number of cells in a row. The larger wins a tie, since short rows are the likelier fault."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def find_start(
    rows: list[list[str]], places: Sequence[str], dialect: str, options: ReadOptions, rules: Rules | None
) -> tuple[int, bool]:
    """Return the index of the table's first row among the top `rows` of a file, and whether that row is a header.

    `places` has each row's name, such as "Line 3", for messages.
    """
    filled = [index for index, row in enumerate(rows) if any(row)]
    later = [rows[index] for index in filled[len(filled) // 2 :]]
    missing = {*MISSING, *MISSING_AMONG_NUMBERS, *(spelling.lower() for spelling in options.missing)}
    top = _Top(rows, later, missing.union(rules.missing if rules else ()), dialect)
    if options.header is not False and rules and rules.header:
        known = set(map(fold, rules.names))
        hits = {i: len(known.intersection(fold(cell.lstrip("#")) for cell in rows[i])) for i in filled}
        best = max(filled, key=lambda i: (hits[i], not top.is_comment(i)))
        is_prose = rows[best][0] == "#" and dialect == " " and len(rows[best]) != len(rows[filled[-1]]) + 1
        if 2 * hits[best] > min(len(known), sum(map(bool, rows[best]))) and not is_prose:
            return best, True
    if options.skip_rows is not None:
        candidates = filled[:1]
        if options.header is not None:
            return filled[0], options.header
    else:
        candidates = filled
    return top.start(candidates, places, options.header, rules)


class _Top:
    """The top rows of a file, which are compared with its later rows to find the header.

    The later rows are assumed to be data. A column is "typed" if most of its later cells are values and not words.
    """

    def __init__(self, rows: list[list[str]], later: list[list[str]], missing: set[str], dialect: str) -> None:
        self.rows, self.missing, self.dialect = rows, missing, dialect
        self.width = usual_width(later)
        later = [row for row in later if len(row) == self.width][-30:]
        self.active = sum(any(column) for column in zip(*later, strict=True))
        tallies = map(self.tally, zip(*later, strict=True))
        self.typed = [place for place, (values, words) in enumerate(tallies) if values > words]

    def tally(self, cells: Sequence[str]) -> tuple[int, int]:
        """Count the cells that are values, and those that are words. Missing values count as neither."""
        kinds = [is_value(cell) for cell in cells if cell.lower() not in self.missing]
        return sum(kinds), len(kinds) - sum(kinds)

    def typed_cells(self, index: int) -> list[str]:
        """Return a row's cells in the typed columns."""
        return [self.rows[index][place] for place in self.typed if place < len(self.rows[index])]

    def is_wide(self, index: int) -> bool:
        """Return whether a row fills more than half of the columns that the data uses."""
        return 2 * sum(map(bool, self.rows[index])) > self.active

    def is_comment(self, index: int) -> bool:
        """Return whether a row starts as a comment does, and not as a value such as #12 or #N/A."""
        first = self.rows[index][0]
        return first.startswith(("#", "```")) and not re.match(r"#\w*\d", first) and first.lower() not in MISSING

    def start(
        self, candidates: list[int], places: Sequence[str], header: bool | None, rules: Rules | None
    ) -> tuple[int, bool]:
        """Choose the table's first row among the `candidates`, and say whether it is a header."""
        if not self.typed:
            # With no typed column, nothing distinguishes a header from data, and most files have one.
            first = next((i for i in candidates if self.is_wide(i) and self.could_name(i)), candidates[0])
            return first, header if header is not None else rules is None or rules.header
        headers: list[int] = []
        sparse: list[int] = []
        for index in candidates:
            values, words = self.tally(self.typed_cells(index))
            is_data = values >= words and not self.is_comment(index)
            if is_data and values and self.is_wide(index):
                sparse.append(index)
                break
            if is_data and (values or (len(self.rows[index]) == self.width > 1 and self.is_wide(index))):
                sparse.append(index)
            elif words and self.is_wide(index) and self.could_name(index):
                headers.append(index)
        if headers:
            # Consider only the rows after the last blank one, which ends any preamble. Of those, the header has the
            # most distinct names, since rows of group names or units repeat cells or leave gaps.
            blank = max((i for i in range(headers[-1]) if not any(self.rows[i])), default=-1)
            block = [index for index in headers if index > blank]
            plain = [index for index in block if not self.is_comment(index)] or block[-1:]
            fitting = [index for index in plain if len(self.rows[index]) <= self.width] or plain[-1:]
            names = {index: set(self.rows[index]) - {""} for index in fitting}
            best = max(fitting, key=lambda index: (len(names[index]), self.tally([*names[index]])[1]))
            return best, header is not False
        first = (sparse or candidates)[0]
        if header is None and not (rules and not rules.header) and self.might_name(first):
            raise InputError(f"{places[first]} could be column names or data. Say which with --header or --no-header.")
        return first, bool(header)

    def could_name(self, index: int) -> bool:
        """Return whether a row could be the header.

        An ordinary row cannot if it has far too many cells, as a title split on spaces does. A comment can only if it
        is the last comment and has a name for each column.
        """
        row = self.rows[index]
        if not self.is_comment(index):
            return sum(cell != "#" for cell in row) < 2 * self.width
        below = next((at for at in range(index + 1, len(self.rows)) if any(self.rows[at])), None)
        # Unless the separator is a space, a lone "#" may itself be a column's name.
        sizes = {len(row)} if row[0] != "#" else {len(row) - 1} if self.dialect == " " else {len(row) - 1, len(row)}
        is_last = (
            below is None
            or not self.is_comment(below)
            or self.tally(self.typed_cells(below))[0] >= max(1, len(self.typed))
        )
        return self.width in sizes and self.width > 1 and is_last

    def might_name(self, index: int) -> bool:
        """Return whether a row of mostly values might still be a header.

        It might if it has a word in a typed column, or if it counts up as years or wavelengths do and the next row does
        not.
        """

        def counts_up(at: int) -> bool:
            cells = [cell for cell in self.typed_cells(at) if cell]
            if len(cells) < 3 or not all(re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", cell) for cell in cells):
                return False
            steps = {float(after) - float(before) for before, after in pairwise(cells)}
            is_even = len(steps) == 1 and all(cell.isdigit() for cell in cells)
            return 0 not in steps and (is_even or (len(cells) >= 10 and len({step > 0 for step in steps}) == 1))

        has_word = self.tally(self.typed_cells(index))[1] > 0
        return has_word or (index + 1 < len(self.rows) and counts_up(index) and not counts_up(index + 1))
