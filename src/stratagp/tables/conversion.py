"""Turning drafts into typed columns, using what the rest of the file and the training file showed."""

from typing import NoReturn

import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import name_words
from stratagp.encoding.cells import as_labels, first_unread, truth_values
from stratagp.encoding.values import clock_of, is_categorical
from stratagp.tables.date_text import need_an_order, read_clocks, read_dates
from stratagp.tables.drafts import DAY_MICROSECONDS, Draft
from stratagp.tables.grid import Body, line_word
from stratagp.tables.limits import MAX_CELL_CHARACTERS
from stratagp.tables.number_text import NumberReadings
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import ColumnRule, Rules

_ORDERS = {"dmy": "day, month, year", "mdy": "month, day, year", "ymd": "year, month, day"}


def check_cell_sizes(body: Body) -> None:
    for name in body.cells.columns:
        column = body.column(name)
        if column.dtype == pl.String and (column.str.len_bytes() > MAX_CELL_CHARACTERS).any():
            for row in (column.str.len_chars() > MAX_CELL_CHARACTERS).arg_true():
                problem = f"which is longer than the limit of {MAX_CELL_CHARACTERS:,} characters."
                _refuse(body, name, row, problem)


def _refuse(body: Body, name: str, row: int, problem: str) -> NoReturn:
    where = f"{line_word(body.dialect)} {body.lines[row]}, column {quoted(name)}"
    raise InputError(f"{where} holds {quoted(body.column(name)[row])}, {problem}")


class Converter:
    """Converts the columns of one file. Each method returns the values and the rule that they followed."""

    def __init__(
        self, body: Body, drafts: list[Draft], options: ReadOptions, rules: Rules | None, notes: list[str]
    ) -> None:
        self.body, self.options, self.notes = body, options, notes
        self.training = rules is None
        # How the training file was spelt says nothing about a file that was saved in another way.
        self.same_dialect = rules is not None and rules.dialect == body.dialect
        self.decimals = {draft.readings.decimal for draft in drafts if draft.readings} - {""}
        if rules and self.same_dialect and len({c.decimal for c in rules.columns if c.marks}) > 1:
            # The training file mixed its marks, so one column says nothing about another.
            self.decimals = {".", ","}
        self.orders = {draft.date_order for draft in drafts} - {""}
        if rules and self.same_dialect and len({c.date_order for c in rules.columns} - {""}) > 1:
            self.orders = set()

    def convert(self, draft: Draft, learnt: ColumnRule | None) -> tuple[pl.Series, ColumnRule]:
        rule = ColumnRule(draft.name, draft.kind)
        if draft.readings is not None:
            return self._numbers(draft, draft.readings, learnt)
        if draft.kind == "date":
            return self._dates(draft, learnt)
        if draft.kind == "boolean":
            values = truth_values(draft.text.replace({"1": "true", "0": "false"}))
            return self._all_read(draft, values, "true or false"), rule
        if draft.kind in ("time", "duration"):
            values = read_clocks(draft.text)
            if draft.kind == "time":
                micros = values.dt.total_microseconds()
                values = (micros.set((micros >= DAY_MICROSECONDS).fill_null(False), None) * 1000).cast(pl.Time)
            return self._all_read(draft, values, f"a {draft.kind} such as 13:45"), rule
        labels = as_labels(draft.text)
        self._note_lookalikes(labels, draft.name)
        return labels.cast(pl.Categorical) if draft.kind == "category" else labels, rule

    def adopt(self, name: str, column: pl.Series, kind: str | None) -> tuple[pl.Series, ColumnRule]:
        """A Parquet column that has a type already."""
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            raise InputError(
                f"Column {quoted(name)} holds lists, records or bytes, not one value in each cell. "
                "Leave it out with --drop."
            )
        if kind == "category" or (kind is None and is_categorical(column)):
            return as_labels(column).cast(pl.Categorical), ColumnRule(name, "category")
        if column.dtype.is_numeric() and not column.dtype.is_integer():
            column = self._tidy(column.cast(pl.Float64).fill_nan(None), name)
        kind = clock_of(column) or ("boolean" if column.dtype == pl.Boolean else "number")
        return column, ColumnRule(name, kind if column.count() else "unread")

    def _numbers(
        self, draft: Draft, readings: NumberReadings, learnt: ColumnRule | None
    ) -> tuple[pl.Series, ColumnRule]:
        self._all_read(draft, readings.by_decimal["."].fill_null(readings.by_decimal[","]), "a number")
        decimal = self.options.decimal or readings.decimal or self._borrowed_decimal(draft, readings, learnt)
        values = readings.by_decimal[decimal]
        if (row := first_unread(draft.text, values)) is not None:
            problem = f"but the column's decimal mark is taken to be '{decimal}'. Mend the cell, or give --decimal."
            _refuse(self.body, draft.name, row, problem)
        marks = "".join(mark for mark in ".," if draft.text.str.contains(mark, literal=True).any())
        if decimal == "," and marks:
            self._note("Numbers have a decimal comma, so 1.234,5 is 1234.5. --decimal changes that.")
        elif "," in marks:
            self._note("Commas in numbers separate thousands. --decimal changes that.")
        unit = self._unit(draft, readings.units.set(values.is_null(), None), values, learnt)
        if draft.stored is not None:
            values = values.fill_null(draft.stored)
        # Whole numbers straight from the text keep all their digits, which long IDs need.
        whole = draft.text.cast(pl.Int64, strict=False)
        values = whole if whole.count() == values.count() else self._tidy(values, draft.name)
        if self.training and "date" in name_words(draft.name).split() and values.is_between(2e4, 6e4).all():
            self.notes.append(
                f"Column {quoted(draft.name)} looks like a spreadsheet's serial numbers for dates, and is "
                "read as plain numbers. Save it with a date format for weekdays and seasons to count."
            )
        return values, ColumnRule(draft.name, "number", decimal, marks, unit)

    def _borrowed_decimal(self, draft: Draft, readings: NumberReadings, learnt: ColumnRule | None) -> str:
        """The decimal mark of a column that does not show its own."""
        if len(self.decimals) == 1:
            return next(iter(self.decimals))
        doubtful = readings.doubtful.arg_true()
        if doubtful.is_empty():
            return "."
        marks = {mark for mark in ".," if draft.text[doubtful].str.contains(mark, literal=True).any()}
        if learnt and learnt.decimal and self.same_dialect and marks <= set(learnt.marks):
            return learnt.decimal
        comma_is_likely = self.body.dialect == ";" or "," in self.decimals or (learnt and learnt.decimal == ",")
        if marks == {"."} and (self.body.dialect in (",", "parquet") or not comma_is_likely):
            return "."
        point, comma = (f"{readings.by_decimal[mark][doubtful[0]]:.12g}" for mark in ".,")
        problem = f"which is {point} with --decimal point, but {comma} with --decimal comma. Give one of them."
        _refuse(self.body, draft.name, doubtful[0], problem)

    def _unit(self, draft: Draft, units: pl.Series, values: pl.Series, learnt: ColumnRule | None) -> str:
        """The one unit of the column. A cell in another unit would be a silently wrong number."""
        if learnt is None:
            if (units == "").all():
                return ""
            unit = units.drop_nulls().mode().sort()[0]
            if unit == "%":
                self.notes.append(f"Column {quoted(draft.name)} holds percentages, read as fractions of 1.")
            elif unit:
                self.notes.append(f"Column {quoted(draft.name)} holds numbers in {quoted(unit)}.")
        else:
            unit = learnt.unit
        may_omit = (values == 0) | (learnt is not None and unit != "%")
        for row in ((units != unit) & ~((units == "") & may_omit)).arg_true():
            expected = f"are in {quoted(unit)}" if unit else "have no unit"
            _refuse(self.body, draft.name, row, f"but the column's numbers {expected}. {self._advice(row)}")
        return unit

    def _tidy(self, values: pl.Series, name: str) -> pl.Series:
        for row in values.is_infinite().arg_true():
            _refuse(self.body, name, row, "and infinity cannot be used. Mend it, or name it with --missing.")
        is_whole = ((values == values.round()) & (values.abs() < 2**53)).all()
        return values.cast(pl.Int64) if is_whole else values

    def _dates(self, draft: Draft, learnt: ColumnRule | None) -> tuple[pl.Series, ColumnRule]:
        ordered = need_an_order(draft.text)
        order = self.options.date_order or self._date_order(draft, ordered, learnt) if ordered.any() else ""
        expected = f"a date in the order {_ORDERS[order]} (--date-order)" if order else "a date"
        values = self._all_read(draft, read_dates(draft.text, order or "dmy"), expected)
        if order:
            self.notes.append(f"Dates in {quoted(draft.name)} are {_ORDERS[order]}. --date-order changes that.")
        if (values == values.dt.truncate("1d")).all():
            values = values.cast(pl.Date)
        return values, ColumnRule(draft.name, "date", date_order=order)

    def _date_order(self, draft: Draft, ordered: pl.Series, learnt: ColumnRule | None) -> str:
        if learnt and learnt.date_order == "ymd":
            return "ymd"
        if draft.date_order:
            return draft.date_order
        if len(self.orders) == 1:
            return next(iter(self.orders))
        if learnt and learnt.date_order and self.same_dialect:
            return learnt.date_order
        if draft.text.filter(ordered).str.contains(r"^[0-9]+\.").all():
            return "dmy"  # The month is not written first with full stops.
        for row in (read_dates(draft.text, "dmy") != read_dates(draft.text, "mdy")).arg_true():
            problem = "in which the day could be first or second. Give --date-order dmy or --date-order mdy."
            _refuse(self.body, draft.name, row, problem)
        return ""

    def _all_read(self, draft: Draft, values: pl.Series, expected: str) -> pl.Series:
        if (row := first_unread(draft.text, values)) is not None:
            others = "as the column's other cells are" if self.training else "as the column was in training"
            _refuse(self.body, draft.name, row, f"which is not {expected}, {others}. {self._advice(row)}")
        return values

    def _advice(self, row: int) -> str:
        advice = "Mend the cell, or use --missing if it stands for no value."
        if self.training:
            advice += " --categorical reads the column as categories, and --drop leaves it out."
        if row == 0 and not self.body.header:
            advice += " If this row names the columns, give --header."
        elif row == 0 and self.body.dialect != "parquet":
            advice += " If this row holds units, give --units-row; if it is the header, give --skip-rows."
        return advice

    def _note_lookalikes(self, labels: pl.Series, name: str) -> None:
        distinct = labels.drop_nulls().unique(maintain_order=True)
        keys = distinct.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
        if len(distinct) <= 1000 and len(repeated := keys.filter(keys.is_duplicated())):
            first, second = distinct.filter(keys == repeated[0])[:2]
            self.notes.append(
                f"Column {quoted(name)} has both {quoted(first)} and {quoted(second)}, which count as two "
                "categories. If they are one, spell them alike."
            )

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
