"""The command `stratagp update`, which adds new rows to a saved model."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.options import (
    Data,
    Event,
    Fidelity,
    Group,
    MaxSteps,
    ModelFile,
    Quiet,
    Time,
    Weight,
    with_reading_flags,
)
from stratagp.cli.problem import scan_and_tell, table_files
from stratagp.cli.runtime import start_runtime
from stratagp.cli.saved_model import check_model_output, event_column
from stratagp.common.archive import rows_path
from stratagp.common.errors import InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.tables import ReadOptions


@with_reading_flags
def update(
    model: ModelFile,
    data: Data,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the updated model.")],
    weight: Weight = None,
    group: Group = None,
    time: Time = None,
    fidelity: Fidelity = None,
    event: Event = None,
    max_steps: MaxSteps = None,
    quiet: Quiet = False,
) -> None:
    """Teach a model new rows, and any new classes in them, without the table that it was fitted on.

    Give only rows that the model has not seen, or they count twice.

    Example: `stratagp update june.gp july.csv --out july.gp`
    """
    check_model_output(out, model, data, rows_path(model))
    start_runtime()
    estimator, start = stratagp.load(model), perf_counter()
    if not isinstance(estimator, stratagp.DeepGPRegressor | stratagp.DeepGPClassifier):
        raise InputError(
            f"Only a deep GP can be updated, and this model is {type(estimator).__name__}. Fit it to all rows."
        )
    targets = list(estimator.target_names_)
    scan = scan_and_tell(table_files(data, reading), targets=targets, rules=estimator.fitted_.reading_rules)
    stored, old_classes = estimator.get_params(), [*getattr(estimator, "classes_", ())]
    estimator.set_params(verbose=not quiet, max_steps=max_steps or estimator.max_steps)
    labels = {"fidelity": fidelity, "event": event_column(estimator.fitted_, scan.table, event)}
    if (levels := {flag: name for flag, name in labels.items() if name}) and old_classes:
        raise InputError(f"--{next(iter(levels))} is for a numeric target, not for classes.")
    if weight is None and (weight := estimator.fitted_.weighting.column):
        tell(f"Note: The rows are weighted by {quoted(weight)}, as those of the first fit were.")
    with scan.naming_rows():
        estimator.partial_fit(scan, targets, sample_weight=weight, groups=group, time=time, **levels)
    estimator.set_params(**stored).save(out)
    if new_classes := [quoted(label) for label in getattr(estimator, "classes_", ()) if label not in old_classes]:
        tell(f"Note: New classes: {listed(new_classes)}.")
    tell(f"Learnt {counted(scan.n_rows, 'row')} in {perf_counter() - start:.0f} s. Saved the model to {out}.")
