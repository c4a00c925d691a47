"""The command `stratagp demo`, which compares a sparse GP with deep GPs on the mountain car's value function."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer

import stratagp
from stratagp.cli.console import show, show_table, tell
from stratagp.cli.options import MaxSteps
from stratagp.cli.runtime import start_runtime

_GRID = 100
_TRAINING_ROWS, _TEST_ROWS = 2000, 2000
_STEPS, _BATCH_ROWS, _N_INDUCING = 6000, 256, 64
_DEEP_GP = "The poster's deep GP, 3 layers"


def _variational_gp(X: pl.DataFrame, y: pl.Series, n_layers: int, max_steps: int) -> Any:
    """Train a deep GP by doubly stochastic variational inference, as an estimator. One layer gives a sparse GP."""
    x, z = ((values - values.mean(axis=0)) / values.std(axis=0) for values in (X.to_numpy(), y.to_numpy()))
    start = stratagp.models.build_deep_gp(
        x,
        stratagp.likelihoods.Gaussian(),
        hidden_widths=[2] * (n_layers - 1),
        kernel=stratagp.kernels.RBF(0.5),
        n_inducing=_N_INDUCING,
        covariance="shared",
    )
    model, history = stratagp.training.fit(
        start,
        stratagp.objectives.Batch.of(x, z),
        learning_rate=0.01,
        natural_step=0.1,
        max_steps=max_steps,
        batch_size=_BATCH_ROWS,
        early_stopping=False,
        dtype="float32",
        label="Training",
    )
    return stratagp.as_estimator(model, X, y, standardised=True, history=history)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the picture and the report.")] = Path("demo"),
    max_steps: MaxSteps = None,
) -> None:
    """See a deep GP learn a function with cliffs. Needs no data, and takes under a minute."""
    out.mkdir(parents=True, exist_ok=True)
    start_runtime()
    from stratagp.reports.surfaces import write_surfaces

    tell("Computing how many steps a car needs to climb out of a valley, from each position and velocity.")
    states, steps = stratagp.datasets.mountain_car(_GRID)
    X, y = pl.DataFrame(states, ["position", "velocity"], orient="row"), pl.Series("steps to the goal", steps)
    train, test, _ = np.split(np.random.default_rng(0).permutation(len(y)), np.cumsum([_TRAINING_ROWS, _TEST_ROWS]))
    fitters = {
        "A sparse GP, 1 layer": lambda X, y: _variational_gp(X, y, 1, max_steps or _STEPS),
        _DEEP_GP: lambda X, y: _variational_gp(X, y, 3, max_steps or _STEPS),
        "The default, DeepGPRegressor()": stratagp.DeepGPRegressor(max_steps=max_steps).fit,
    }
    models, assessments = {}, {}
    for name, fit in fitters.items():
        tell(f"{name}: fitting to {len(train):,} of the {len(y):,} states.")
        models[name] = fit(X[train], y[train])
        assessments[name] = stratagp.reports.assess(models[name], X[test], y[test])

    show(f"Scores on {len(test):,} other states:")
    line = "{log_likelihood:.2f} {rmse:.2f} {coverage_90:.1%}"
    rows = [[name, *line.format(**judged.scores()).split()] for name, judged in assessments.items()]
    show_table([["model", "log-likelihood", "RMSE", "90% interval covers"], *rows])
    show("The first two differ only in their hidden layers. The default is another kind of deep GP, made for tables.")
    predictions = {name: model.predict(X, return_std=True) for name, model in models.items()}
    x = (states - states[train].mean(axis=0)) / states[train].std(axis=0)
    hidden = stratagp.models.Predictor(models[_DEEP_GP].model_).layer_means(x)[:-1]
    write_surfaces(X, y, predictions, [x, *hidden], out / "mountain_car.png")
    stratagp.reports.write_report(assessments[_DEEP_GP], out / "report.html", title=f"Mountain car. {_DEEP_GP}")
    tell(f"Wrote {out / 'mountain_car.png'} and {out / 'report.html'}.")
