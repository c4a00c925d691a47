"""The command `stratagp report`, which writes an HTML report on a saved model."""

from pathlib import Path
from typing import Annotated

import typer

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.options import Data, Event, ModelFile, with_reading_flags
from stratagp.cli.problem import scan_and_tell, table_files
from stratagp.cli.saved_model import Cost, TrueValues, assess_table, load_model
from stratagp.common.archive import rows_path
from stratagp.tables import ReadOptions, check_output

_MOST_REPORTED_ROWS = 10_000


@with_reading_flags
def report(
    model: ModelFile,
    data: Data,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path("report.html"),
    target: TrueValues = None,
    event: Event = None,
    cost: Cost = None,
) -> None:
    """Write a page that says whether to trust a model, and shows what it learnt.

    The table needs the true values. The page is one file, and opens offline in any browser.
    """
    check_output(out, model, rows_path(model), data)
    saved = load_model(model, rows=True)
    scan = scan_and_tell(table_files(data, reading), rules=saved.fitted.reading_rules)
    assessment = assess_table(saved, scan.table, target, event, cost, _MOST_REPORTED_ROWS)
    assessment.n_available = round(assessment.n_available * scan.n_rows / scan.table.frame.height)
    stratagp.reports.write_report(assessment, out, title=", ".join(target or ()), lines=scan.table.lines)
    tell(f"Wrote the report to {out}.")
