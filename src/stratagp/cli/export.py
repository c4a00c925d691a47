"""The command `stratagp export`, which writes a model as an ONNX file."""

from pathlib import Path
from typing import Annotated

import typer

from stratagp.cli.console import tell
from stratagp.cli.options import Level, ModelFile
from stratagp.cli.saved_model import load_estimator
from stratagp.common.archive import rows_path
from stratagp.common.checks import check_level
from stratagp.tables import check_output


def export(
    model: ModelFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the graph, such as model.onnx.")],
    level: Level = 0.95,
    slopes: Annotated[bool, typer.Option("--slopes", help="Also give the slope of the mean in each input.")] = False,
) -> None:
    """Write a model as one ONNX file, which needs only onnxruntime to predict from raw columns."""
    check_level("--level", level)
    check_output(out, model, rows_path(model))
    load_estimator(model).export(out, level, slopes)
    tell(f"Wrote the graph to {out}.")
