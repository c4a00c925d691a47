"""Small files that expand: `stratagp inspect` must refuse or stream each within 2 GB and 10 seconds.

Linux only. It needs the `test` extra, and exits with 1 if a file breaks a cap or draws a traceback.
"""

import bz2
import gzip
import io
import lzma
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

MOST_BYTES, MOST_SECONDS = 2e9, 10
LONG = "x" * 32_000
SHEET = (
    '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>{}</sheetData></worksheet>'
)


def zipped(parts: dict[str, bytes | str]) -> bytes:
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return stream.getvalue()


def xlsx(rows: str) -> bytes:
    """A workbook with these rows, and one long shared string."""
    import openpyxl

    openpyxl.Workbook().save(stream := io.BytesIO())
    archive = zipfile.ZipFile(stream)
    parts = {name: archive.read(name) for name in archive.namelist()}
    strings = SHEET.replace("worksheet", "sst").replace("sheetData", "si").format(f"<t>{LONG}</t>")
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(b"</Types>", entry.encode())
    return zipped(parts | {"xl/worksheets/sheet1.xml": SHEET.format(rows), "xl/sharedStrings.xml": strings})


def ods(n_rows: int, n_columns: int) -> bytes:
    cell = f'<table-cell value-type="float" value="1" number-columns-repeated="{n_columns}"/>'
    table = f'<table name="Data"><table-row number-rows-repeated="{n_rows}">{cell}</table-row></table>'
    return zipped({"content.xml": f"<document><body><spreadsheet>{table}</spreadsheet></body></document>"})


def files() -> Iterator[tuple[str, bytes]]:
    import numpy as np
    import polars as pl
    import xlwt

    yield "corners.xlsx", xlsx("<row><c><v>1</v></c></row><row r='1048576'><c r='XFD1048576'><v>1</v></c></row>")
    yield "shared_text.xlsx", xlsx("".join(f'<row r="{n + 1}"><c t="s"><v>0</v></c></row>' for n in range(200_000)))
    yield "padding.xlsx", xlsx(" " * 300_000_000)
    sheet = (book := xlwt.Workbook()).add_sheet("Data")
    sheet.write(0, 0, 1)
    sheet.write(65_535, 255, 1)
    book.save(stream := io.BytesIO())
    yield "corners.xls", stream.getvalue()
    yield "repeats.ods", ods(1_000_000, 90)
    yield "repeats_within_the_limit.ods", ods(100_000, 20)
    for name, column in {
        "shared_text.parquet": pl.repeat(LONG, 200_000, dtype=pl.Categorical),
        "long_list.parquet": pl.repeat(False, 40_000_000).implode(),
        "40M_rows.parquet": pl.repeat(1, 40_000_000),
    }.items():
        pl.select(a=column).write_parquet(stream := io.BytesIO())
        yield name, stream.getvalue()
    pl.select(a=pl.repeat(0.0, 40_000_000)).write_ipc(stream := io.BytesIO(), compression="zstd")
    yield "zeros.feather", stream.getvalue()
    yield "many_keys.jsonl", "".join(f'{{"k{n % 10_000}": 1}}\n' for n in range(20_000)).encode()
    yield "40M_rows.csv.gz", gzip.compress(b"a,b\n" + b"1,2\n" * 40_000_000)
    yield "40M_rows.csv.bz2", bz2.compress(b"1,2\n" * 100_000) * 400
    yield "40M_rows.csv.xz", lzma.compress(b"1,2\n" * 100_000) * 400
    yield "one_line.csv.gz", gzip.compress(b"1" * 300_000_000, 1)
    digits = np.random.default_rng(0).random(6_000_000) < 0.01
    yield "6M_short_rows.csv.gz", gzip.compress(pl.DataFrame({"a": digits * 1, "b": 2}).write_csv().encode(), 6)


def build(folder: str) -> None:
    for name, content in files():
        Path(folder, name).write_bytes(content)


def inspect(path: Path) -> tuple[float, float, bool, str]:
    """Seconds, peak resident bytes, whether it ended well, and its verdict. It is killed at either cap."""
    with tempfile.TemporaryFile("w+") as output:
        start, command = time.perf_counter(), [sys.executable, "-m", "stratagp", "inspect", str(path)]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            resident = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            if resident > MOST_BYTES or time.perf_counter() - start > MOST_SECONDS:
                os.kill(process.pid, 9)
            time.sleep(0.02)
        seconds, peak = time.perf_counter() - start, 1024 * ended[2].ru_maxrss
        output.seek(0)
        told = output.read()
    is_plain = os.waitstatus_to_exitcode(ended[1]) == 0 or "which is the limit" in told
    verdict = next((line for line in told.splitlines() if not line.startswith("Note")), "killed")
    return seconds, peak, is_plain and "Traceback" not in told and peak < MOST_BYTES and seconds < MOST_SECONDS, verdict


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        # In another process, since a child's peak memory starts from its parent's.
        (builder := multiprocessing.get_context("spawn").Process(target=build, args=(folder,))).start()
        builder.join()
        for path in sorted(Path(folder).iterdir()):
            seconds, peak, holds, verdict = inspect(path)
            results.append(holds)
            figures = f"{path.stat().st_size / 1e3:6.0f} kB {seconds:5.1f} s {peak / 1e6:5.0f} MB"
            print(f"{path.name:29} {figures}  {'ok' if holds else 'FAILS'}  {verdict[:70]}", flush=True)
    sys.exit(0 if builder.exitcode == 0 and all(results) else 1)


if __name__ == "__main__":
    main()
