"""Coverage and CRPS on unseen groups and on later rows of real tables, beside conformal CatBoost.

python experiments/error_bars.py FOLDER [--methods METHOD...]

FOLDER holds the tables as NAME.csv.gz, with the target last. The method "plain" is a fit that is told nothing about
groups or time.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import records
from matplotlib.figure import Figure
from tables import LEVELS, catboost, deep_gp, score

import stratagp

# For each table: the argument of `fit`, and the column. Designs repeat, which needs no argument.
DESIGNS = {
    "buchwald_hartwig": ("groups", "additive"),
    "seoul_temperature": ("groups", "station"),
    "crossed_barrel": ("repeats", None),
    "king_county_housing": ("time", "date"),
    "gas_turbine_nox": ("time", None),
}
METHODS = ("stratagp", "plain", "catboost")
_MOST_TRAINING_ROWS, _MOST_TEST_ROWS = 8000, 4000


def labels_of(X: pd.DataFrame, argument: str, column: str | None) -> np.ndarray:
    if column:
        return X[column].to_numpy()
    return np.arange(len(X)) if argument == "time" else X.groupby(list(X)).ngroup().to_numpy()


def test_rows(labels: np.ndarray, argument: str) -> list[np.ndarray]:
    """The last fifth, or each half of the groups in turn."""
    if argument == "time":
        return [labels > np.quantile(labels, 0.8)]
    return [
        np.isin(labels, half) for half in np.array_split(np.random.RandomState(0).permutation(np.unique(labels)), 2)
    ]


def told(extras: dict, verdicts: list, y_test: np.ndarray, X: pd.DataFrame, y: np.ndarray) -> Callable:
    from stratagp.reports.verdict import verdict

    model = stratagp.DeepGPRegressor().fit(X, y, **extras)

    def predict(new: pd.DataFrame) -> np.ndarray:
        findings = verdict(stratagp.reports.assess(model, new, y_test))
        verdicts.extend(finding.headline for finding in findings if finding.mood != "good")
        return model.predict_distribution(new).quantile(LEVELS)

    return predict


def draw(cover: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
    ax = figure.subplots()
    ax.axvspan(85, 95, color="#eef7f0")
    for method, marker, colour in zip(cover, "xso+", ("#7a7f87", "#c8500a", "#1f5fa8", "#2c7a43"), strict=False):
        ax.plot(100 * cover[method], cover.index, marker, color=colour, label=method)
    ax.set(xlabel="coverage of the 90% interval, in %")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def table(results: records.Records) -> str:
    def cell(runs: pd.DataFrame) -> str:
        return f"{runs.cover.mean():.1%}, {float(f'{runs.loss.mean():.3g}'):,g}"

    columns = {"stratagp": "stratagp", "plain": "stratagp, not told", "catboost": "CatBoost"}
    return records.grid(results, "table", columns, cell)


def main() -> None:
    parser = records.parser_for(__doc__, quick=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=list(DESIGNS), choices=list(DESIGNS))
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=METHODS)
    arguments = parser.parse_args()
    results, generator = records.start(arguments, "error_bars"), np.random.RandomState
    warnings.simplefilter("ignore", UserWarning)
    for name in arguments.tables:
        cells, (argument, column) = pd.read_csv(arguments.folder / f"{name}.csv.gz"), DESIGNS[name]
        X, y = cells.iloc[:, :-1], cells.iloc[:, -1].to_numpy(float)
        labels = labels_of(X, argument, column)
        for fold, is_test in enumerate(test_rows(labels, argument)):
            train = np.sort(generator(0).permutation(np.flatnonzero(~is_test))[:_MOST_TRAINING_ROWS])
            test = np.sort(generator(0).permutation(np.flatnonzero(is_test))[:_MOST_TEST_ROWS])
            for method in arguments.methods:
                if not results.lacks(**(key := {"table": name, "fold": fold, "method": method})):
                    continue
                extras, verdicts = {} if argument == "repeats" else {argument: labels[train]}, []
                fits = partial(told, extras, verdicts, y[test]), deep_gp, catboost
                fit = fits[METHODS.index(method)]
                # As on the command line, the column that names a group is no input once it is given as the group.
                inputs = X.drop(columns=column) if method == "stratagp" and argument == "groups" else X
                scores = score(fit, inputs.iloc[train], y[train], inputs.iloc[test], y[test])
                results.add(**key, **scores, verdicts=verdicts)
    draw(results.frame().groupby(["table", "method"]).cover.mean().unstack(), results.path.with_suffix(".png"))
    print(table(results))


if __name__ == "__main__":
    main()
