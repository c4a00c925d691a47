"""The command `stratagp fit`, which fits a model to a table and saves it."""

import inspect
import re
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.options import (
    Bounds,
    Data,
    Device,
    Drop,
    Effort,
    Event,
    Fidelity,
    Group,
    MaxSeconds,
    MaxSteps,
    Quiet,
    Seed,
    Task,
    Time,
    Weight,
    read_bounds,
    with_knowledge_flags,
    with_reading_flags,
)
from stratagp.cli.problem import Problem
from stratagp.cli.runtime import start_runtime
from stratagp.cli.saved_model import check_model_output
from stratagp.common.errors import InputError
from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.tables import ReadOptions

if TYPE_CHECKING:
    from stratagp.estimators.fitters import Fitter

_of_model = partial(typer.Option, rich_help_panel="The model (the defaults suit most tables)")
_of_run = partial(typer.Option, rich_help_panel="Long runs and several machines (see docs/scale.md)")
_LIKELIHOODS = "`student_t` for outliers; `poisson` or `negative_binomial` for counts; `noise_free` for a simulator."
_FLAGS = {
    "effort": "--effort",
    "device": "--device",
    "n_layers": "--layers",
    "n_inducing": "--inducing",
    "latent_dim": "--latent-dim",
    "likelihood": "--likelihood",
    "kernel": "--kernel",
    "image_shape": "--image-shape",
    "memory": "--memory",
    "keep_rows": "--keep-rows",
    "max_seconds": "--max-seconds",
    "order": "--keep-order",
    "monotonic_cst": "--increasing or --decreasing",
    "circular": "--circular",
    "text": "--text",
    "exposure": "--exposure",
    "trials": "--trials",
}


def _estimator(kind: str, classifies: bool, arguments: dict[str, object]) -> "Fitter":
    if classifies and kind != "deep":
        raise InputError(
            f"--model {kind} predicts numbers only. For classes, --layers 1 --inducing 128 gives a sparse GP."
        )
    from stratagp.estimators.fitters import ClassFitter, RegressionFitter

    deep = ClassFitter if classifies else RegressionFitter
    fitter = deep if kind == "deep" else getattr(stratagp, f"{kind.capitalize()}GPRegressor")
    given: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
    if unknown := sorted(set(given) - set(inspect.signature(fitter).parameters)):
        raise InputError(f"{_FLAGS[unknown[0]]} does not apply to --model {kind}.")
    return fitter(**given)


def _unused_name(path: Path) -> Path:
    candidate, count = path, 0
    while candidate.exists():
        count += 1
        candidate = path.with_name(f"{path.stem}.interrupted{count if count > 1 else ''}{path.suffix}")
    return candidate


def _join_cluster(
    coordinator: str | None, processes: int | None, rank: int | None, launcher: str | None
) -> ProcessGroup:
    if coordinator is None:
        if (processes, rank, launcher) != (None, None, None):
            raise InputError(
                "--processes, --rank and --launcher need --coordinator HOST:PORT, the address of process 0."
            )
        return ALONE
    from stratagp.core.cluster import current_process_group

    start_runtime()
    stratagp.use_cluster(coordinator, processes, rank, launcher=launcher)
    return current_process_group()


def fit_and_save(
    estimator: "Fitter",
    problem: Problem,
    out: Path | None,
    weight: str | None = None,
    checkpoint: "stratagp.Checkpoint | None" = None,
) -> None:
    """Fit the estimator, save it to `out` and print its summary. In a cluster, only the first process has an `out`."""
    from stratagp.estimators.fitters import fit_to_scan
    from stratagp.fitting.sources import PerRow

    start = perf_counter()
    try:
        with problem.scan.naming_rows():
            fit_to_scan(estimator, problem.scan, problem.y.columns, PerRow(weight, **problem.row_labels), checkpoint)
    except SystemExit:
        if checkpoint:
            tell("Stopped by SIGTERM. The same command with --resume goes on from the checkpoint.")
        raise
    except KeyboardInterrupt:
        if out is None:
            raise
        if not getattr(estimator, "n_iter_", 0):
            tell("Interrupted before training had made progress. Nothing was saved.")
            raise
        # A half-trained model must not replace a finished one.
        out = _unused_name(out)
        estimator.save(out)
        tell(f"Interrupted. Saved the model from step {estimator.n_iter_:,} to {out}.")
        raise
    if out is None:
        return
    estimator.save(out)
    for line in estimator.summary().splitlines():
        tell(line)
    ending = "Finished after" if estimator.converged_ else "Stopped after"
    ending = f"{ending} {estimator.n_iter_:,} steps and" if estimator.n_iter_ else "Fitted an emulator in"
    tell(f"{ending} {perf_counter() - start:.0f} s. Saved the model to {out}.")


@with_reading_flags
@with_knowledge_flags
def fit(
    data: Data,
    reading: ReadOptions,
    knowledge: dict[str, Any],
    target: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="The column to predict. Repeat it for several numeric columns.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model, such as model.gp.")],
    drop: Drop = None,
    task: Task = None,
    weight: Weight = None,
    group: Group = None,
    time: Time = None,
    fidelity: Fidelity = None,
    event: Event = None,
    bounds: Bounds = None,
    seed: Seed = 0,
    effort: Effort = None,
    device: Device = None,
    max_steps: MaxSteps = None,
    max_seconds: MaxSeconds = None,
    quiet: Quiet = False,
    model: Annotated[
        Literal["deep", "sparse", "exact", "autoregressive"],
        _of_model(
            metavar="KIND", help="`deep`, `sparse`, `exact`, or `autoregressive` for targets that inform each other."
        ),
    ] = "deep",
    layers: Annotated[int | None, _of_model(min=1, metavar="N", help="The number of layers.")] = None,
    inducing: Annotated[int | None, _of_model(min=1, metavar="N", help="Inducing points in each layer.")] = None,
    kernel: Annotated[str | None, _of_model(metavar="NAME", help="Such as `rbf` or `matern52`.")] = None,
    likelihood: Annotated[str | None, _of_model(metavar="NAME", help=_LIKELIHOODS)] = None,
    latent_dim: Annotated[
        int | None, _of_model(min=0, metavar="N", help="1 lets the target have several modes.")
    ] = None,
    image_shape: Annotated[str | None, _of_model(metavar="HxW", help="For pixels: `28x28`, or `32x32x3`.")] = None,
    keep_order: Annotated[bool, _of_model("--keep-order", help="Keep the order of autoregressive targets.")] = False,
    memory: Annotated[
        int | None, _of_model(min=0, metavar="N", help="The most rows in MODEL.rows. 0 writes no such file.")
    ] = None,
    keep_rows: Annotated[bool, _of_model("--keep-rows", help="Store the training rows in the model.")] = False,
    checkpoint: Annotated[Path | None, _of_run(metavar="DIR", help="Save checkpoints in this folder.")] = None,
    checkpoint_seconds: Annotated[float, _of_run(min=0, metavar="N", help="The time between checkpoints.")] = 30,
    resume: Annotated[bool, _of_run("--resume", help="Go on from the checkpoint, if there is one.")] = False,
    coordinator: Annotated[
        str | None, _of_run(metavar="HOST:PORT", help="Process 0's address. For trusted networks.")
    ] = None,
    processes: Annotated[int | None, _of_run(min=1, metavar="N", help="The number of processes.")] = None,
    rank: Annotated[int | None, _of_run(min=0, metavar="N", help="This process's number, from 0.")] = None,
    launcher: Annotated[
        Literal["slurm", "mpi"] | None, _of_run(help="Take the rank and the number of processes from Slurm or MPI.")
    ] = None,
) -> None:
    """Learn to predict a column from the others, and save the model.

    Units, text, dates and empty cells are taken care of. Ctrl-C stops early, and saves the model as far as it was
    trained. An interrupted emulator is not saved.

    Example: `stratagp fit concrete.csv --target strength --out concrete.gp`
    """
    started = perf_counter()
    if resume and checkpoint is None:
        raise InputError("--resume needs --checkpoint DIR, the folder of the run.")
    if image_shape is not None and not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9}){1,2}", image_shape):
        raise InputError(f"--image-shape must be like 28x28 or 32x32x3, not {image_shape!r}.")
    if (fidelity or event) and model != "deep":
        raise InputError(f"--{'fidelity' if fidelity else 'event'} does not apply to --model {model}.")
    cluster = _join_cluster(coordinator, processes, rank, launcher)
    destination = out if cluster.rank == 0 else None
    check_model_output(destination, data)
    keeping = stratagp.Checkpoint(checkpoint, resume, checkpoint_seconds) if checkpoint else None
    if keeping and cluster.rank == 0:
        keeping.prepare()
    problem = Problem.read(data, reading, target, drop, task, cluster, group, time, fidelity, event, knowledge)
    start_runtime()
    arguments: dict[str, object] = {
        "effort": effort,
        "device": device,
        "n_layers": layers,
        "n_inducing": inducing,
        "kernel": kernel,
        "likelihood": likelihood,
        "latent_dim": latent_dim,
        "image_shape": image_shape and tuple(map(int, image_shape.split("x"))),
        "order": problem.y.columns if keep_order else None,
        "memory": memory,
        "keep_rows": keep_rows or None,
        # Subtract the time already spent on starting up and reading the table.
        "max_seconds": max_seconds and max(max_seconds - (perf_counter() - started), min(max_seconds, 0.1)),
        "bounds": read_bounds(bounds, problem.classifies),
    }
    arguments |= {"max_steps": max_steps, "random_state": seed, "verbose": not quiet and cluster.rank == 0}
    estimator = _estimator(model, problem.classifies, arguments | knowledge)
    fit_and_save(estimator, problem, destination, weight, keeping)
