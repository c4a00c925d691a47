"""Reading the cells of xlsx, xls and ods sheets one by one, so that limits apply before a grid is allocated."""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple
from xml.etree import ElementTree

import xlrd
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles import numbers
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser

from stratagp.common.errors import InputError
from stratagp.tables.grid import UNSAVED
from stratagp.tables.limits import MAX_BYTES, check_expansion, check_limit

# Excel's built-in formats for East Asian and Thai dates and times, which a file names only by their number.
_LOCAL_FORMATS = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd") | {79: "[h]:mm:ss"}


class Cell(NamedTuple):
    """A cell or a block of equal cells, with its row and column counted from 0.

    If `text` is None, it marks a merged range, which takes the value of its first cell.
    """

    row: int
    column: int
    text: str | None
    number: float | None = None
    height: int = 1
    width: int = 1


class Sheet(NamedTuple):
    visible: bool
    cells: Callable[[], Iterator[Cell]]


def open_sheets(data: bytes, stored_bytes: int) -> dict[str, Sheet]:
    """Open an xls, xlsx or ods workbook, and return its sheets by name."""
    if not data.startswith(b"PK"):
        book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
        )
        return {
            name: Sheet(not book._sheet_visibility[index], partial(_xls_cells, book, index))
            for index, name in enumerate(book.sheet_names())
        }
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_limit(size := sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes once decompressed")
    check_expansion(size, stored_bytes)
    if "content.xml" in archive.namelist():
        return _ods_sheets(archive)
    if "xl/workbook.bin" in archive.namelist():
        raise InputError("The file is an xlsb workbook. Save it as xlsx.")
    if "[Content_Types].xml" not in archive.namelist():
        raise InputError("The file is a zip archive, not a workbook. Unpack it first.")
    return _xlsx_sheets(data)


@cache
def _shown_as(number_format: str) -> str:
    """Classify an Excel number format as "number", "percent", "date", "time" or "duration"."""
    codes = numbers.STRIP_RE.sub("", re.sub(r"[\\_].", "", number_format.split(";")[0])).lower()
    if numbers.is_date_format(number_format):
        return (
            "duration" if numbers.is_timedelta_format(number_format) else "date" if re.search("[dy]", codes) else "time"
        )
    return "percent" if "%" in codes else "number"


def _number(value: float, shown_as: str, epoch: dt.datetime = WINDOWS_EPOCH) -> tuple[str, float | None]:
    """Convert a stored number to a cell's text and value. A plain number has no text, and a date or time no value."""
    if shown_as in ("number", "percent"):
        return f"{100 * value:.15g}%" if shown_as == "percent" else "", float(value)
    # Small values are times without a date. Day 0 is 1 January 1904 in the Mac calendar, but no date in Windows'.
    if shown_as == "duration" or (abs(value) < 366 if shown_as == "time" else value < (epoch == WINDOWS_EPOCH)):
        seconds, milliseconds = divmod(round(abs(value) * 86_400_000), 1000)
        clock = f"{'-' * (value < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return clock + f".{milliseconds:03}" * bool(milliseconds), None
    try:
        moment = from_excel(value, epoch)
    except (OverflowError, ValueError):
        return "", float(value)
    return str(dt.datetime.combine(epoch, moment) if isinstance(moment, dt.time) else moment), None


class _SheetParser(WorkSheetParser):
    def parse_cell(self, element: ElementTree.Element) -> dict[str, Any]:
        """Mark a formula that has no saved value. One whose value is empty text has the type "str"."""
        cell: dict[str, Any] = super().parse_cell(element)
        if cell["value"] is None and element.get("t") != "str" and element.find("{*}f") is not None:
            cell |= {"value": UNSAVED, "data_type": "s"}
        return cell


def _xlsx_sheets(data: bytes) -> dict[str, Sheet]:
    """Return the sheets of an xlsx workbook by name."""
    book = ExcelReader(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    book.read_manifest()
    book.read_strings()
    book.read_workbook()
    # Read only the number formats from the styles, since openpyxl rejects the fills and fonts that some programs write.
    has_styles = "xl/styles.xml" in book.valid_files
    styles = ElementTree.fromstring(book.archive.read("xl/styles.xml") if has_styles else "<none/>")
    formats = {str(code): text for code, text in (numbers.BUILTIN_FORMATS | _LOCAL_FORMATS).items()}
    formats |= {item.attrib["numFmtId"]: item.attrib["formatCode"] for item in styles.iterfind("{*}numFmts/*")}
    shown = dict(
        enumerate(_shown_as(formats.get(xf.get("numFmtId", ""), "")) for xf in styles.iterfind("{*}cellXfs/*"))
    )

    def cells(part: str) -> Iterator[Cell]:
        # This uses openpyxl's internal parser, because its public API either pads every row or omits merged ranges.
        parser = _SheetParser(book.archive.open(part), book.shared_strings, data_only=True)
        for _, row in parser.parse():
            for cell in row:
                value, kind, place = cell["value"], cell["data_type"], (cell["row"] - 1, cell["column"] - 1)
                if kind == "n" and value is not None:
                    yield Cell(*place, *_number(value, shown.get(cell["style_id"], "number"), book.wb.epoch))
                elif value not in (None, "") and kind != "e":
                    # Excel writes a control character as _x000D_.
                    text = re.sub("_x00[01][0-9A-F]_", lambda code: unescape(code[0]), str(value))
                    yield Cell(*place, text.lower() if kind == "b" else text)
        for span in parser.merged_cells.mergeCell if parser.merged_cells else ():
            yield Cell(span.min_row - 1, span.min_col - 1, None, None, span.size["rows"], span.size["columns"])

    return {
        sheet.name: Sheet(sheet.state == "visible", partial(cells, part.target))
        for sheet, part in book.parser.find_sheets()
        if "chartsheet" not in part.Type
    }


def _xls_cells(book: xlrd.Book, index: int) -> Iterator[Cell]:
    """Yield the non-empty cells and the merged ranges of one sheet of an xls workbook."""
    sheet, epoch = book.sheet_by_index(index), MAC_EPOCH if book.datemode else WINDOWS_EPOCH
    for row in range(sheet.nrows):
        for column, kind in ((at, kind) for at, kind in enumerate(sheet.row_types(row)) if kind):
            value = sheet.cell_value(row, column)
            if kind in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                style = book.format_map[book.xf_list[sheet.cell_xf_index(row, column)].format_key]
                shown_as = _shown_as(style.format_str or _LOCAL_FORMATS.get(style.format_key, ""))
                yield Cell(row, column, *_number(value, shown_as, epoch))
            elif kind != xlrd.XL_CELL_ERROR and value != "":
                yield Cell(row, column, str(bool(value)).lower() if kind == xlrd.XL_CELL_BOOLEAN else value)
    for top, bottom, left, right in sheet.merged_cells:
        yield Cell(top, left, None, None, bottom - top, right - left)


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    """Return an element's attributes by their names without a namespace."""
    # LibreOffice's own value-type follows the standard one and so overrides it here. Only its own marks an error.
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _ods_sheets(archive: zipfile.ZipFile) -> dict[str, Sheet]:
    """Return the sheets of an ods workbook by name."""
    root = ElementTree.parse(archive.open("content.xml")).getroot()
    styles = root.iterfind("{*}automatic-styles/*")
    hidden = {_attributes(s).get("name") for s in styles if any(_attributes(p).get("display") == "false" for p in s)}
    return {
        _attributes(table)["name"]: Sheet(
            _attributes(table).get("style-name") not in hidden, partial(_ods_cells, table)
        )
        for table in root.iterfind("{*}body/{*}spreadsheet/{*}table")
    }


def _ods_text(element: ElementTree.Element) -> str:
    is_gap = element.tag.endswith(("}s", "}tab", "}line-break"))
    return " " if is_gap else (element.text or "") + "".join(_ods_text(part) + (part.tail or "") for part in element)


def _ods_cells(table: ElementTree.Element) -> Iterator[Cell]:
    """Yield the non-empty cells and the merged ranges of one sheet of an ods workbook."""
    row = 0
    for line in table.iterfind(".//{*}table-row"):
        column, height = 0, int(_attributes(line).get("number-rows-repeated", 1))
        for element in line:
            cell = _attributes(element)
            kind, width = cell.get("value-type"), int(cell.get("number-columns-repeated", 1))
            if kind in ("float", "currency", "percentage"):
                shown_as = "percent" if kind == "percentage" else "number"
                yield Cell(row, column, *_number(float(cell["value"]), shown_as), height, width)
            elif kind != "error" and (
                text := cell.get(f"{kind}-value") or "\n".join(map(_ods_text, element.iterfind("{*}p")))
            ):
                if kind == "time" and (clock := re.fullmatch(r"(-?)PT(\d+)H(\d+)M([\d.]+)S", text)):
                    days = (3600 * int(clock[2]) + 60 * int(clock[3]) + float(clock[4])) / 86_400
                    text = _number(-days if clock[1] else days, "duration")[0]
                yield Cell(row, column, text, None, height, width)
            elif "formula" in cell and kind is None and not len(element):
                yield Cell(row, column, UNSAVED, None, height, width)
            if (span := [int(cell.get(f"number-{way}-spanned", 1)) for way in ("rows", "columns")]) != [1, 1]:
                yield Cell(row, column, None, None, span[0], span[1])
            column += width
        row += height
