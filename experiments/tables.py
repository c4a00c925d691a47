"""The defaults beside bagged CatBoost on a folder of tables, what compression costs, and what the hidden layers add.

python experiments/tables.py FOLDER [--tables NAME...] [--methods METHOD...]

Each table is a .csv or .csv.gz whose last column is the target. Text means classes, unless the folder has an
index.csv with the columns `name` and `task`. The loss is the CRPS from 20 quantiles, or the log loss.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import records
from boosting import catboost_probabilities, catboost_quantiles
from matplotlib.figure import Figure

import stratagp

LEVELS = np.r_[0.05, 0.95, (np.arange(20) + 0.5) / 20]
_MOST_TRAINING_ROWS, _MOST_TEST_ROWS, _MOST_ROWS_FOR_ALL_FOLDS = 20_000, 4000, 1000
# A ratio below this counts as this in a mean, so that one rout cannot hide many small losses.
_LEAST_RATIO = 0.75
Split = tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]


def deep_gp(X: pd.DataFrame, y: np.ndarray, **arguments: int) -> Callable[[pd.DataFrame], np.ndarray]:
    if y.dtype.kind == "U":
        return stratagp.DeepGPClassifier(**arguments).fit(X, y).predict_proba
    model = stratagp.DeepGPRegressor(**arguments).fit(X, y)
    return lambda new: model.predict_distribution(new).quantile(LEVELS)


def catboost(X: pd.DataFrame, y: np.ndarray) -> Callable[[pd.DataFrame], np.ndarray]:
    return catboost_probabilities(X, y) if y.dtype.kind == "U" else catboost_quantiles(X, y, LEVELS)


METHODS = {
    "default": deep_gp,
    "keep_rows": partial(deep_gp, keep_rows=True),
    "one layer": partial(deep_gp, n_layers=1),
    "catboost": catboost,
}


def splits(path: Path, task: str | None) -> Iterator[Split]:
    """Three folds, or only the first for a large table."""
    cells = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    X, y = cells.iloc[:, :-1], cells.iloc[:, -1]
    classifies = task == "classification" if task else not pd.api.types.is_numeric_dtype(y)
    y = y.to_numpy().astype(str if classifies else float)
    folds = np.array_split(np.random.RandomState(0).permutation(len(y)), 3)
    for index, test in enumerate(folds if len(y) <= _MOST_ROWS_FOR_ALL_FOLDS else folds[:1]):
        train, test = np.concatenate(folds[:index] + folds[index + 1 :])[:_MOST_TRAINING_ROWS], test[:_MOST_TEST_ROWS]
        test = test[np.isin(y[test], y[train])] if classifies else test
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def in_folder(folder: Path, names: list[str] | None) -> Iterator[tuple[str, Iterator[Split]]]:
    index = folder / "index.csv"
    tasks = pd.read_csv(index, index_col="name").task if index.exists() else {}
    paths = {path.name.partition(".csv")[0]: path for path in sorted(folder.glob("*.csv*")) if path != index}
    return ((name, splits(paths[name], tasks.get(name))) for name in names or paths)


def score(method: Callable, X: pd.DataFrame, y: np.ndarray, X_test: pd.DataFrame, y_test: np.ndarray) -> dict:
    start = time.process_time()
    predict = method(X, y)
    cost = {"rows": len(y), "cpu_seconds": time.process_time() - start}
    predicted = predict(X_test)
    cost["peak_mb_so_far"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    if y.dtype.kind == "U":
        right = predicted[np.unique(y) == y_test[:, None]]
        return cost | {"task": "classification", "loss": -np.log(np.maximum(right, 1e-6)).mean()}
    errors, levels = y_test - predicted[2:], LEVELS[2:, None]
    crps = 2 * np.mean(errors * (levels - (errors < 0)))
    return cost | {
        "task": "regression",
        "loss": crps,
        "cover": np.mean((predicted[0] <= y_test) & (y_test <= predicted[1])),
    }


def board(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each table, with each method's loss over CatBoost's."""
    means = runs.groupby(["task", "table", "method"]).mean(numeric_only=True).unstack()
    ratios = means.loss.div(means.loss.catboost, axis=0).drop(columns="catboost")
    costs = means.cpu_seconds[["default", "catboost"]].add_suffix(" CPU s")
    cover = means.cover["default"] if "cover" in means else np.nan
    return ratios.assign(rows=means.rows["default"], cover=cover).join(costs).sort_values(["task", "rows"])


def draw(rows: pd.DataFrame, path: Path) -> None:
    tasks = list(rows.groupby("task"))
    figure = Figure(figsize=(5.5 * len(tasks), 5), layout="constrained")
    for (task, tables), ax in zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True):
        places, left = np.arange(len(tables)), 0.6
        ax.axvline(1, color="#7a7f87", linewidth=1)
        for method, style in {"one layer": "x", "default": "o"}.items():
            if method in tables:
                colour = "#1f5fa8" if method == "default" else "#c8500a"
                ax.plot(tables[method].clip(lower=left), places, style, color=colour, label=method)
        for place in places[tables["default"] < left]:
            ax.annotate(f"{tables['default'].iloc[place]:.2f}", (left, place), (7, -3), textcoords="offset points")
        ax.set_yticks(places, [f"{name} ({count:,.0f})" for (_, name), count in tables.rows.items()])
        ax.set(title=task.capitalize(), xlabel="loss over CatBoost's (lower is better)")
        ax.invert_yaxis()
        ax.grid(axis="y", color="#eceef1")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


def table(results: records.Records) -> str:
    """Each task's geometric means, and then its tables."""
    lines = []
    for task, rows in sorted(board(results.frame()).groupby("task"), key=lambda group: group[0], reverse=True):
        ratios, seconds = rows.filter(["default", "keep_rows", "one layer"]), rows.filter(like="CPU")
        gains = rows["default"] / rows.get("one layer", np.nan)
        means = [*np.exp(np.log(ratios.clip(lower=_LEAST_RATIO)).mean()), np.exp(np.log(gains).mean())]
        lines.append(
            [f"**{task}**", "", *map("**{:.3f}**".format, means), "", ", ".join(map("{:.0f}".format, seconds.sum()))]
        )
        for key, row in rows.iterrows():
            figures = map("{:.3f}".format, [*ratios.loc[key], gains[key]])
            cover = "" if np.isnan(row.cover) else f"{row.cover:.1%}"
            lines.append(
                [key[1], f"{row.rows:,.0f}", *figures, cover, ", ".join(map("{:.0f}".format, seconds.loc[key]))]
            )
    header = [
        "loss over CatBoost's",
        "rows",
        *ratios,
        "default over one layer",
        "90% coverage",
        "CPU s: default, CatBoost",
    ]
    return records.markdown(header, lines)


def arguments_for(description: str, methods: Collection[str]) -> argparse.Namespace:
    parser = records.parser_for(description, quick=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--methods", nargs="*", default=list(methods), choices=list(methods))
    return parser.parse_args()


def main() -> None:
    arguments = arguments_for(__doc__, METHODS)
    results = records.start(arguments, "tables")
    warnings.simplefilter("ignore", UserWarning)
    for name, own in in_folder(arguments.folder, arguments.tables):
        for fold, split in enumerate(own):
            for method in arguments.methods:
                if results.lacks(table=name, fold=fold, method=method):
                    results.add(table=name, fold=fold, method=method, **score(METHODS[method], *split))
    runs = results.frame()
    if not {"default", "catboost"} <= set(runs.method):
        return
    rows = board(runs)
    draw(rows, results.path.with_suffix(".png"))
    print(table(results))


if __name__ == "__main__":
    main()
