"""Writing suggestions, as a sheet that can be filled in and pasted under the runs."""

from pathlib import Path

import polars as pl

from stratagp.cli.experiments import Experiments
from stratagp.common.names import match_names
from stratagp.predictions.columns import PARTS
from stratagp.tables import output_format, write_tables
from stratagp.tables.workbook_writing import write_workbook


def is_workbook(out: Path | None) -> bool:
    return out is not None and out.suffix.lower() == ".xlsx"


def write_sheet(suggested: pl.DataFrame, n_inputs: int, past: Experiments, out: Path | None) -> None:
    """Write the suggestions with the same columns as the runs, in the same order, and with the results left empty.

    The predictions come in extra columns at the end. Numbers have the units and decimal mark of the runs.
    """
    titles = match_names(suggested.columns, past.header)
    columns = {titles.get(column.name, column.name): column for column in suggested}
    order = dict.fromkeys([*past.header, *[*columns][:n_inputs], *past.results.columns, *columns])
    empty = pl.repeat(None, len(suggested), dtype=pl.Float64, eager=True)
    frame, spelling = pl.DataFrame({name: columns.get(name, empty) for name in order}), past.spelling
    measured = {f"{name}_{part}": name for name in past.results.columns for part in PARTS}
    measured |= {title: name for name, title in titles.items() if name not in measured}
    sources = {name: measured.get(name, name) for name in frame.columns}
    if is_workbook(out):
        assert out is not None
        shares = [name for name, source in sources.items() if spelling.units.get(source) == "%"]
        spelt = [
            c if spelling.units.get(sources[c.name], "") in ("", "%") else spelling.spelt(sources[c.name], c)
            for c in frame
        ]
        write_workbook(pl.DataFrame(spelt), out, shares)
    elif output_format(out) in ("csv", "tsv"):
        write_tables([pl.DataFrame([spelling.spelt(sources[c.name], c) for c in frame])], out, spelling.separator)
    else:
        write_tables([frame], out)
