"""Converts columns of text to typed columns, using hints from the file's other columns and from the training file."""

from typing import NoReturn, cast

import polars as pl

from stratagp.common.errors import BadCells, InputError
from stratagp.common.messages import quoted
from stratagp.common.names import name_words
from stratagp.encoding.cells import MISSING, as_labels, first_unread, truth_values
from stratagp.encoding.iso_dates import ZONE
from stratagp.encoding.values import ZONE_UNCLEAR, clock_of, is_categorical
from stratagp.tables.grid import TYPED, WORKBOOK, Body, line_word
from stratagp.tables.limits import MAX_CELL_CHARACTERS
from stratagp.tables.options import ReadOptions
from stratagp.tables.parsing.date_text import need_an_order, read_clocks, read_dates
from stratagp.tables.parsing.inference import DAY_MICROSECONDS, TextColumn
from stratagp.tables.parsing.labels import read_labels
from stratagp.tables.parsing.number_text import NumberReadings
from stratagp.tables.rules import ColumnRule, DateOrder, Kind, Rules

_ORDERS = {"dmy": "day, month, year", "mdy": "month, day, year", "ymd": "year, month, day"}


def check_cell_sizes(body: Body) -> None:
    for name in body.cells.columns:
        column = body.column(name)
        if column.dtype == pl.String and (column.str.len_bytes() > MAX_CELL_CHARACTERS).any():
            for row in (column.str.len_chars() > MAX_CELL_CHARACTERS).arg_true():
                problem = f"which is longer than the limit of {MAX_CELL_CHARACTERS:,} characters."
                _refuse(body, name, row, problem)


def _cell(body: Body, name: str, row: int) -> str:
    return f"{line_word(body.dialect)} {body.lines[row]}, column {quoted(name)} holds {quoted(body.column(name)[row])}"


def _refuse(body: Body, name: str, row: int, problem: str, alike: pl.Series | None = None) -> NoReturn:
    """Refuse a cell. `alike` marks all cells of its column that have the same problem."""
    rows = [row] if alike is None else alike.arg_true().to_list()
    raise BadCells(f"{_cell(body, name, row)}, {problem}", name, rows, problem)


def _refuse_ambiguity(body: Body, name: str, row: int, problem: str) -> NoReturn:
    """Raise `InputError` for a cell that can be read in two ways, so that the user must say how to read the file."""
    raise InputError(f"{_cell(body, name, row)}, {problem}")


def _largest(values: pl.Series) -> float:
    return float(values.cast(pl.Float64).drop_nulls().abs().to_numpy().max(initial=0))


def _size(values: pl.Series, unit: str = "") -> float:
    """Return the largest value of a column of percentages. For any other column, return 2 if it exceeds 1, else 1.

    The result is stored in the model, where another column's largest value could reveal someone's identifier.
    """
    return _largest(values) if unit == "%" else 1.0 + (_largest(values) > 1)


class Converter:
    """Converts the columns of one file. Each method returns the values and the rule that they followed."""

    def __init__(
        self, body: Body, inferred: list[TextColumn], options: ReadOptions, rules: Rules | None, notes: list[str]
    ) -> None:
        self.body, self.options, self.notes = body, options, notes
        self.training = rules is None
        self.censored: dict[str, pl.Series] = {}
        # Text always shows its % sign. Other formats store 57% as 0.57, and programs copy that into text.
        self.stores_fractions = not {WORKBOOK, TYPED}.isdisjoint({body.dialect, rules.dialect if rules else ""})
        # The training file's decimal marks and date order are no guide to a file with another separator or format.
        self.same_dialect = rules is not None and rules.dialect == body.dialect
        self.decimals = {column.readings.decimal for column in inferred if column.readings} - {""}
        if rules and self.same_dialect and len({c.decimal for c in rules.columns if c.marks}) > 1:
            # The training file used both decimal marks, so one column's mark is no guide to another's.
            self.decimals = {".", ","}
        self.orders = {column.date_order for column in inferred} - {""}
        if rules and self.same_dialect and len({c.date_order for c in rules.columns} - {""}) > 1:
            self.orders = set()

    def convert(self, column: TextColumn, learnt: ColumnRule | None) -> tuple[pl.Series, ColumnRule]:
        rule = ColumnRule(column.name, column.kind)
        if column.readings is not None:
            return self._numbers(column, column.readings, learnt)
        if column.kind == "date":
            return self._dates(column, learnt)
        if column.kind == "boolean":
            values = truth_values(column.text.replace({"1": "true", "0": "false"}))
            return self._all_read(column, values, "true or false"), rule
        if column.kind in ("time", "duration"):
            values = read_clocks(column.text)
            if column.kind == "time":
                micros = values.dt.total_microseconds()
                values = (micros.set(~micros.is_between(0, DAY_MICROSECONDS - 1).fill_null(True), None) * 1000).cast(
                    pl.Time
                )
            return self._all_read(column, values, f"a {column.kind} such as 13:45"), rule
        labels, kept = read_labels(column.name, as_labels(column.text), column.kind == "category", learnt, self.notes)
        rule = ColumnRule(column.name, column.kind, labels=kept)
        return labels.cast(pl.Categorical) if column.kind == "category" else labels, rule

    def adopt(
        self, name: str, values: pl.Series, kind: Kind | None, learnt: ColumnRule | None
    ) -> tuple[pl.Series, ColumnRule]:
        """Check and convert a column that the file already stores with a type, as Parquet does, and return it with its
        rule.
        """
        if name in self.body.unusable or values.dtype.is_nested() or values.dtype == pl.Binary:
            what = self.body.unusable.get(name, "lists, records or bytes, not one value in each cell")
            raise InputError(f"Column {quoted(name)} holds {what}. Convert it, or leave it out with --drop.")
        if kind == "category" or (kind is None and is_categorical(values)):
            labels = as_labels(values)
            kept = tuple(sorted(set(labels.unique().str.to_lowercase()) & set(MISSING)))
            return labels.cast(pl.Categorical), ColumnRule(name, "category", labels=kept)
        if not values.dtype.is_numeric():
            kind = clock_of(values) or ("boolean" if values.dtype == pl.Boolean else "number")
            return values, ColumnRule(name, kind if values.count() else "unread")
        if not values.dtype.is_integer():
            values = self._tidy(values.cast(pl.Float64).fill_nan(None), name)
        if learnt and learnt.unit == "%":
            self._check_fractions(name, values, learnt.largest)
        return values, ColumnRule(name, "number" if values.count() else "unread", largest=_size(values))

    def _numbers(
        self, column: TextColumn, readings: NumberReadings, learnt: ColumnRule | None
    ) -> tuple[pl.Series, ColumnRule]:
        self._all_read(column, readings.by_decimal["."].fill_null(readings.by_decimal[","]), "a number")
        decimal = self.options.decimal or readings.decimal or self._borrowed_decimal(column, readings, learnt)
        values = readings.by_decimal[decimal]
        if (row := first_unread(column.text, values)) is not None:
            problem = f"but the column's decimal mark is taken to be '{decimal}'. Mend the cell, or give --decimal."
            _refuse(self.body, column.name, row, problem, column.text.is_not_null() & values.is_null())
        marks = "".join(mark for mark in ".," if column.text.str.contains(mark, literal=True).any())
        if decimal == "," and marks:
            self._note("Numbers have a decimal comma, so 1.234,5 is 1234.5. --decimal changes that.")
        elif "," in marks:
            self._note("Commas in numbers separate thousands. --decimal changes that.")
        units = readings.units.set(values.is_null(), None)
        if column.stored is not None:
            values = values.fill_null(column.stored)
        if column.limits is not None:
            values = self._within_limits(column.name, values, column.limits)
        unit = self._unit(column, units, values, learnt)
        if self.training and len(codes := column.text.filter(column.text.str.contains("^0[0-9]+$"))):
            self.notes.append(
                f"Column {quoted(column.name)} is read as numbers, but leading zeros, as in {quoted(codes[0])}, "
                "suggest a code. --categorical reads it as categories."
            )
        # Whole numbers straight from the text keep all their digits, which long IDs need.
        whole = column.text.cast(pl.Int64, strict=False)
        values = whole if whole.count() == values.count() else self._tidy(values, column.name)
        if (
            self.training
            and {"date", "day"} & set(name_words(column.name).split())
            and values.is_between(2e4, 6e4).all()
        ):
            self.notes.append(
                f"Column {quoted(column.name)} looks like a spreadsheet's serial numbers for dates, and is "
                "read as plain numbers. Save it with a date format for weekdays and seasons to count."
            )
        return values, ColumnRule(
            column.name, "number", "," if decimal == "," else ".", marks, unit, largest=_size(values, unit)
        )

    def _within_limits(self, name: str, values: pl.Series, limits: pl.Series) -> pl.Series:
        """Replace each detection limit by a number, for use as an input: half of x for a positive "<x", and otherwise
        x.

        The limits themselves are saved in `censored`, in case the column is a target.
        """
        self.censored[name] = limits.fill_null("") + values.cast(pl.String)
        return (values / 2).zip_with((limits.str.contains("[<≤]") & (values > 0)).fill_null(False), values)

    def _borrowed_decimal(self, column: TextColumn, readings: NumberReadings, learnt: ColumnRule | None) -> str:
        """Choose the decimal mark of a column whose own cells do not show it, from the other columns or the training
        file.
        """
        if len(self.decimals) == 1:
            return next(iter(self.decimals))
        doubtful = readings.doubtful.arg_true()
        if doubtful.is_empty():
            return "."
        marks = {mark for mark in ".," if column.text[doubtful].str.contains(mark, literal=True).any()}
        if learnt and learnt.decimal and self.same_dialect and marks <= set(learnt.marks):
            return learnt.decimal
        comma_is_likely = self.body.dialect == ";" or "," in self.decimals or (learnt and learnt.decimal == ",")
        if marks == {"."} and (self.body.dialect in (",", TYPED) or not comma_is_likely):
            return "."
        point, comma = (f"{readings.by_decimal[mark][doubtful[0]]:.12g}" for mark in ".,")
        problem = f"which is {point} with --decimal point, but {comma} with --decimal comma. Give one of them."
        _refuse_ambiguity(self.body, column.name, doubtful[0], problem)

    def _unit(self, column: TextColumn, units: pl.Series, values: pl.Series, learnt: ColumnRule | None) -> str:
        """Return the column's unit, and refuse any cell in another unit, which would silently give a wrong number."""
        shows_percent = pl.repeat(False, len(values), eager=True)
        if column.stored is not None:
            shows_percent = column.stored.is_not_null() & self.body.column(column.name).str.ends_with("%")
        if learnt is None:
            if (units == "").all() and not shows_percent.any():
                return ""
            unit = "%" if shows_percent.any() else units.drop_nulls().mode().sort()[0]
            if unit == "%":
                self.notes.append(f"Column {quoted(column.name)} holds percentages, read as fractions of 1.")
            elif unit:
                self.notes.append(f"Column {quoted(column.name)} holds numbers in {quoted(unit)}.")
        else:
            unit = learnt.unit
        is_percent = shows_percent | (units == "%").fill_null(False)
        if unit == "%" and self.stores_fractions:
            largest = learnt.largest if learnt else _largest(values.filter(is_percent))
            self._check_fractions(column.name, values.set(is_percent, None), largest)
        if unit != "%" and learnt and learnt.largest > 1:
            units = units.set(shows_percent, "%")
        may_omit = (values == 0) | (self.stores_fractions if unit == "%" else learnt is not None)
        for row in (is_other := (units != unit) & ~((units == "") & may_omit)).arg_true():
            expected = f"are in {quoted(unit)}" if unit else "have no unit"
            _refuse(self.body, column.name, row, f"but the column's numbers {expected}. {self._advice(row)}", is_other)
        return unit

    def _check_fractions(self, name: str, bare: pl.Series, largest: float) -> None:
        """In a column of percentages, refuse any number that has no % sign and is too large to be a fraction."""
        for row in (bare.abs() > min(10 * largest, max(1.0, largest))).arg_true():
            _refuse(self.body, name, row, "but the column's numbers are in '%'. Add the sign, or divide by 100.")
        if (bare != 0).any():
            self._note(f"Column {quoted(name)} holds percentages, so a bare 0.5 in it is taken as 50%.")

    def _tidy(self, values: pl.Series, name: str) -> pl.Series:
        for row in values.is_infinite().arg_true():
            _refuse(self.body, name, row, "and infinity cannot be used. Mend it, or name it with --missing.")
        is_whole = ((values == values.round()) & (values.abs() < 2**53)).all()
        return values.cast(pl.Int64) if is_whole else values

    def _dates(self, column: TextColumn, learnt: ColumnRule | None) -> tuple[pl.Series, ColumnRule]:
        ordered = need_an_order(column.text)
        order = self.options.date_order or self._date_order(column, ordered, learnt) if ordered.any() else ""
        expected = f"a date in the order {_ORDERS[order]} (--date-order)" if order else "a date"
        values = self._all_read(column, read_dates(column.text, order or "dmy"), expected)
        if order:
            self.notes.append(f"Dates in {quoted(column.name)} are {_ORDERS[order]}. --date-order changes that.")
        if (zoned := column.text.str.contains(ZONE)).any():
            for row in (~zoned).arg_true():
                _refuse(self.body, column.name, row, ZONE_UNCLEAR)
            values = values.dt.replace_time_zone("UTC")
        elif (values == values.dt.truncate("1d")).all():
            values = values.cast(pl.Date)
        return values, ColumnRule(column.name, "date", date_order=cast(DateOrder, order))

    def _date_order(self, column: TextColumn, ordered: pl.Series, learnt: ColumnRule | None) -> str:
        if learnt and learnt.date_order == "ymd":
            return "ymd"
        if column.date_order:
            return column.date_order
        if len(self.orders) == 1:
            return next(iter(self.orders))
        if learnt and learnt.date_order and self.same_dialect:
            return learnt.date_order
        if column.text.filter(ordered).str.contains(r"^[0-9]+\.").all():
            return "dmy"  # Dates with full stops, such as 03.04.2020, never have the month first.
        for row in (read_dates(column.text, "dmy") != read_dates(column.text, "mdy")).arg_true():
            problem = "in which the day could be first or second. Give --date-order dmy or --date-order mdy."
            _refuse_ambiguity(self.body, column.name, row, problem)
        return ""

    def _all_read(self, column: TextColumn, values: pl.Series, expected: str) -> pl.Series:
        if (row := first_unread(column.text, values)) is not None:
            others = "as the column's other cells are" if self.training else "as the column was in training"
            problem = f"which is not {expected}, {others}. {self._advice(row)}"
            _refuse(self.body, column.name, row, problem, column.text.is_not_null() & values.is_null())
        return values

    def _advice(self, row: int) -> str:
        advice = "Mend the cell, or use --missing if it stands for no value."
        if self.training:
            advice += " --categorical reads the column as categories, and --drop leaves it out."
        if row == 0 and not self.body.header:
            advice += " If this row names the columns, give --header."
        elif row == 0 and self.body.dialect != TYPED:
            advice += " If this row holds units, give --units-row; if it is the header, give --skip-rows."
        return advice

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
