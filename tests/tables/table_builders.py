"""Small files of each format, built in memory."""

import base64
import io
import json
import zipfile

import openpyxl
import polars as pl
import pytest
import xlwt

from stratagp.tables import ReadOptions, read_table


def workbook(merged=(), formats=None, epoch=None, **sheets):
    """`formats` maps a column's letter to its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    book.epoch = epoch or book.epoch
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for letter, number_format in (formats or {}).items():
            for cell in sheet[letter][1:]:
                cell.number_format = number_format
        for span in merged:
            sheet.merge_cells(span)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def old_workbook(cells, merged=()):
    """`cells` maps a row and a column to a value and its number format."""
    sheet = (book := xlwt.Workbook()).add_sheet("Data")
    for place, (value, number_format) in cells.items():
        sheet.write(*place, value, xlwt.easyxf(num_format_str=number_format))
    sheet.merged_ranges.extend(merged)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def zipped(parts):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return stream.getvalue()


def edited(content, old, new):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return zipped({name: archive.read(name).replace(old, new) for name in archive.namelist()})


def ods(*rows, repeats=1):
    """A cell is a text or the attributes of a value. The last row is repeated."""

    def cell(text):
        return f"<t:table-cell {text}/>" if "=" in text else f"<t:table-cell><p>{text}</p></t:table-cell>"

    lines = [
        f'<t:table-row t:number-rows-repeated="{repeats if row is rows[-1] else 1}">{"".join(map(cell, row))}'
        for row in rows
    ]
    table = f'<t:table t:name="Data">{"</t:table-row>".join(lines)}</t:table-row></t:table>'
    return zipped({"content.xml": f'<d xmlns:t="table"><body><spreadsheet>{table}</spreadsheet></body></d>'})


def parquet(frame, **options):
    frame.write_parquet(stream := io.BytesIO(), **options)
    return stream.getvalue()


def feather(frame, **options):
    frame.write_ipc(stream := io.BytesIO(), **options)
    return stream.getvalue()


def with_arrow_schema(content, old, new):
    """A Parquet file with a type that Polars cannot write. `old` and `new` have one length."""
    schema = pl.read_parquet_metadata(io.BytesIO(content))["ARROW:schema"].encode()
    assert old in base64.b64decode(schema)
    return content.replace(schema, base64.b64encode(base64.b64decode(schema).replace(old, new)))


@pytest.fixture
def read(tmp_path):
    def read(content, rules=None, drop=(), targets=(), **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        rules = rules and json.loads(json.dumps(rules.rules, allow_nan=False))
        return read_table(path, ReadOptions(**options), rules, drop, targets=targets)

    return read


def values(table):
    return table.frame.to_dict(as_series=False)


def noted(table, text):
    return any(text in note for note in table.notes)
