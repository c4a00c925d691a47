"""stratagp demo"""

from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

import stratagp
from stratagp.cli.console import show, show_table, tell
from stratagp.cli.options import MaxSteps
from stratagp.cli.runtime import start_runtime

_GRID = 100
_TRAINING_ROWS, _TEST_ROWS = 1000, 2000


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the picture and the report.")] = Path("demo"),
    max_steps: MaxSteps = None,
) -> None:
    """See a deep GP learn a function with cliffs. Needs no data, and takes about half a minute."""
    out.mkdir(parents=True, exist_ok=True)
    start_runtime()
    from stratagp.reports.surfaces import write_surfaces

    tell("Computing how many steps a car needs to climb out of a valley, from each position and velocity.")
    states, steps = stratagp.datasets.mountain_car(_GRID)
    X, y = pl.DataFrame(states, ["position", "velocity"], orient="row"), pl.Series("steps to the goal", steps)
    train, test, _ = np.split(np.random.default_rng(0).permutation(len(y)), np.cumsum([_TRAINING_ROWS, _TEST_ROWS]))
    models = {"sparse GP": stratagp.SparseGPRegressor(verbose=True), "deep GP": stratagp.DeepGPRegressor(verbose=True)}
    assessments = {}
    for name, model in models.items():
        tell(f"Fitting a {name} to {len(train):,} of the {len(y):,} states.")
        model.set_params(max_steps=max_steps or model.max_steps).fit(X[train], y[train])
        assessments[name] = stratagp.reports.assess(model, X[test], y[test])

    show(f"Scores on {len(test):,} other states:")
    line = "{log_likelihood:.2f} {rmse:.2f} {coverage_90:.1%}"
    rows = [[name, *line.format(**judged.scores()).split()] for name, judged in assessments.items()]
    show_table([["model", "log-likelihood", "RMSE", "90% interval covers"], *rows])
    predictions = {name: model.predict(X, return_std=True) for name, model in models.items()}
    write_surfaces(X, y, predictions, out / "mountain_car.png")
    stratagp.reports.write_report(assessments["deep GP"], out / "report.html", title="Mountain car")
    tell(f"Wrote {out / 'mountain_car.png'} and {out / 'report.html'}.")
