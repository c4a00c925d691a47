"""The command `stratagp infer`, which calibrates a simulator's parameters to measurements."""

from pathlib import Path
from typing import Annotated

import typer

import stratagp
from stratagp.cli.console import show_table, tell
from stratagp.cli.experiments import read_and_tell
from stratagp.cli.options import Level, ModelFile, Seed, with_reading_flags
from stratagp.cli.saved_model import load_estimator
from stratagp.cli.sensitivity import Bound, Normal, read_distributions
from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.tables import ReadOptions, check_output, output_format, write_tables


@with_reading_flags
def infer(
    model: ModelFile,
    observed: Annotated[str, typer.Argument(help="A table of measurements: each target, and each known input.")],
    reading: ReadOptions,
    bound: Bound = None,
    normal: Normal = None,
    noise_std: Annotated[
        float | None, typer.Option(min=0, help="The standard deviation of a measurement. By default it is inferred.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with the pictures.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a table of samples.")] = None,
    level: Level = 0.95,
    seed: Seed = 0,
) -> None:
    """Infer a simulator's parameters from measurements. Each parameter needs a `--bound` or a `--normal`.

    Example: `stratagp infer beam.gp measured.csv --bound stiffness=1:5 --noise-std 0.1 --report beam.html`
    """
    check_level("--level", level)
    for path in (out, report):
        check_output(path, model, observed)
    output_format(out)
    if not (priors := read_distributions(bound or [], normal or [])):
        raise InputError("Give a --bound or a --normal for each unknown parameter.")
    estimator = load_estimator(model)
    table = read_and_tell(observed, reading, rules=estimator.fitted_.reading_rules)
    found = stratagp.infer_parameters(estimator, table.frame, priors, None, noise_std, level=level, random_state=seed)
    show_table([(name, repr(estimate)) for name, estimate in found.parameters.items()])
    if out:
        write_tables([found.samples], out)
        tell(f"Wrote {len(found.samples):,} samples to {out}.")
    if report:
        stratagp.reports.write_inference(found, report)
        tell(f"Wrote the report to {report}.")
