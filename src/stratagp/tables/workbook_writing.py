"""Writing a small table as an Excel workbook."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from stratagp.common.atomic_files import atomic_write
from stratagp.common.messages import printable

_LEAST_WIDTH = 12


def write_workbook(frame: pl.DataFrame, destination: Path, percentages: Collection[str] = ()) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Font

    sheet = (book := Workbook()).active
    for place, column in enumerate(frame, 1):
        for row, value in enumerate([column.name, *column], 1):
            cell = sheet.cell(row, place)
            if value is None or isinstance(value, int | float):
                cell.value, cell.number_format = value, "0.0##%" if column.name in percentages else "General"
            else:
                # Text stays text, also where it looks like a formula or an error.
                cell.value = ILLEGAL_CHARACTERS_RE.sub(lambda found: printable(found[0]), str(value))
                cell.data_type = "s"
        (title := sheet.cell(1, place)).font = Font(bold=True)
        sheet.column_dimensions[title.column_letter].width = max(len(column.name) + 3, _LEAST_WIDTH)
    sheet.freeze_panes = "A2"
    with atomic_write(destination) as stream:
        book.save(stream)
