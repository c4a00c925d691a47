"""stratagp fit"""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.options import Data, Drop, MaxSteps, Seed, Task, with_reading_flags
from stratagp.cli.problem import Problem
from stratagp.core.errors import InputError
from stratagp.tables import ReadOptions, check_output

_PANEL = "The model (the defaults suit most tables)"
_FLAGS = {
    "n_layers": "--layers",
    "n_inducing": "--inducing",
    "latent_dim": "--latent-dim",
    "likelihood": "--likelihood",
}


def _estimator(kind: str, classifies: bool, arguments: dict[str, Any]) -> Any:
    if classifies and kind != "deep":
        raise InputError(f"--model {kind} predicts numbers only. For classes, --layers 1 gives a sparse GP.")
    name = "DeepGPClassifier" if classifies else f"{kind.capitalize()}GPRegressor"
    estimator = getattr(stratagp, name)()
    given = {name: value for name, value in arguments.items() if value is not None}
    if unknown := sorted(set(given) - set(estimator.get_params())):
        raise InputError(f"{_FLAGS[unknown[0]]} does not apply to --model {kind}.")
    return estimator.set_params(**given)


def _unused_name(path: Path) -> Path:
    candidate, count = path, 0
    while candidate.exists():
        count += 1
        candidate = path.with_name(f"{path.stem}.interrupted{count if count > 1 else ''}{path.suffix}")
    return candidate


def fit_and_save(estimator: Any, problem: Problem, out: Path, weight: str | None = None) -> None:
    start, X, weights = time.perf_counter(), problem.X, None
    if weight is not None:
        weights = problem.table.frame[problem.table.column(weight)]
        X = X.drop(weights.name, strict=False)
    try:
        estimator.fit(X, problem.target, sample_weight=weights)
    except KeyboardInterrupt:
        if not getattr(estimator, "n_iter_", 0):
            tell("Interrupted before training had made progress. Nothing was saved.")
            raise
        # A half-trained model must not replace a finished one.
        out = _unused_name(out)
        estimator._reading_rules = problem.table.rules
        estimator.save(out)
        tell(f"Interrupted. Saved the model from step {estimator.n_iter_:,} to {out}.")
        raise
    estimator._reading_rules = problem.table.rules
    estimator.save(out)
    for event in estimator.history_.events:
        tell(f"Note: {event}")
    ending = "Converged after" if estimator.converged_ else "Stopped after"
    tell(f"{ending} {estimator.n_iter_:,} steps and {time.perf_counter() - start:.0f} s. Saved the model to {out}.")


@with_reading_flags
def fit(
    data: Data,
    reading: ReadOptions,
    target: Annotated[
        list[str],
        typer.Option(metavar="COLUMN", help="The column to predict. Repeat it for several numeric columns."),
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model, such as model.gp.")],
    drop: Drop = None,
    task: Task = None,
    weight: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="A column that says how many rows each row counts as."),
    ] = None,
    seed: Seed = 0,
    max_steps: MaxSteps = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress.")] = False,
    model: Annotated[
        Literal["deep", "sparse", "exact"],
        typer.Option(help="The kind of Gaussian process.", rich_help_panel=_PANEL),
    ] = "deep",
    layers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The number of layers.", rich_help_panel=_PANEL)
    ] = None,
    inducing: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Inducing points in each layer.", rich_help_panel=_PANEL),
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as `rbf` or `matern52`.", rich_help_panel=_PANEL)
    ] = None,
    likelihood: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="`student_t` for outliers; `poisson` or `negative_binomial` for counts.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    latent_dim: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="1 lets the target have several modes.", rich_help_panel=_PANEL),
    ] = None,
) -> None:
    """Learn to predict a column from the others, and save the model.

    Units, text, dates and empty cells are taken care of. Ctrl-C stops early and saves the model so far.

    Example: `stratagp fit concrete.csv --target strength --out concrete.gp`
    """
    check_output(out, data)
    problem = Problem.read(data, reading, target, drop, task)
    stratagp.use_cpus()
    arguments = {
        "n_layers": layers,
        "n_inducing": inducing,
        "kernel": kernel,
        "likelihood": likelihood,
        "latent_dim": latent_dim,
    }
    arguments |= {"max_steps": max_steps, "random_state": seed, "verbose": not quiet}
    fit_and_save(_estimator(model, problem.classifies, arguments), problem, out, weight)
