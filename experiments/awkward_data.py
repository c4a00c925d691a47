"""The default on generated tables with calendar effects, codes for no value, sorted sheets and units that never fail.

python experiments/awkward_data.py [--cases CASE...] [--seeds SEED...] [--sizes small large]

Each case prints the mean and the range of its measures over the seeds. A warning counts as 1, and none as 0.
"""

import tempfile
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import records
from scipy.special import expit

from stratagp import DeepGPClassifier, DeepGPRegressor
from stratagp.tables.formats import reader
from stratagp.tables.streaming import sampling

N_NEW = 1000
Measures = dict[str, float]


def rmse(predicted: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def coverage(model: DeepGPRegressor, X: Any, y: np.ndarray) -> float:
    return float(np.mean(np.abs(model.predict_distribution(X).cdf(y) - 0.5) < 0.45))


def with_warnings(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, str]:
    """Call the function, and return its result and the text of all its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return function(*arguments, **keywords), " ".join(str(each.message) for each in caught)


def never_failing(generator: np.random.Generator, n_rows: int) -> Measures:
    x = generator.normal(size=(n_rows + N_NEW, 2))
    share, scale = expit(x[:, 0] - 0.5), 10 * np.exp(0.2 * x[:, 1])
    lifetime = np.where(generator.random(len(x)) < share, scale * generator.weibull(3, len(x)), np.inf)[:n_rows]
    watched = generator.uniform(5, 60, n_rows)
    model = DeepGPRegressor().fit(x[:n_rows], np.minimum(lifetime, watched), event=lifetime < watched)
    predicted = model.predict_distribution(x[n_rows:])
    truths = {month: (share * -np.expm1(-((month / scale) ** 3)))[n_rows:] for month in (8, 15, 55)}
    return {f"error at {month}": rmse(predicted.cdf(month), truth) for month, truth in truths.items()}


def calendar(effect: Callable[[pd.DatetimeIndex], np.ndarray]) -> Callable[[np.random.Generator, int], Measures]:
    def case(generator: np.random.Generator, n_rows: int) -> Measures:
        days = pd.date_range("2022-01-01", periods=n_rows + 120)
        extra = 40 * np.asarray(effect(days), float)
        f = 100 + 0.05 * np.arange(len(days)) + np.array([0, 2, 3, 4, 8, -10, -12])[days.day_of_week] + extra
        X, y = pd.DataFrame({"date": days}), f + 3 * generator.normal(size=len(f))
        model, said = with_warnings(DeepGPRegressor().fit, X[:n_rows], y[:n_rows], time="date")
        predicted, is_special = model.predict(X[n_rows:]), extra[n_rows:] > 30
        return {
            "set aside": "set aside" in said,
            "error on those days": rmse(predicted[is_special], f[n_rows:][is_special]),
            "error": rmse(predicted, f[n_rows:]),
            "coverage": coverage(model, X[n_rows:], y[n_rows:]),
        }

    return case


def spoilt_stream(generator: np.random.Generator, n_rows: int) -> Measures:
    x = generator.uniform(-2, 2, (n_rows + N_NEW, 2))
    f, X = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1], pd.DataFrame(x, columns=["a", "b"])
    y = f + 0.1 * generator.normal(size=len(f))
    spoilt = np.where(generator.random(n_rows) < 0.01, 9999, y[:n_rows])
    # With a smaller sample and smaller pieces, a short table is streamed as one of millions of rows would be.
    small = patch.object(sampling, "MOST_ROWS", n_rows // 4), patch.object(reader, "PIECE_BYTES", 20_000)
    with tempfile.TemporaryDirectory() as folder, small[0], small[1]:
        X[:n_rows].assign(y=spoilt).to_csv(Path(folder) / "rows.csv", index=False)
        streamed = DeepGPRegressor(effort="quick").fit(folder, "y")
    whole = DeepGPRegressor(effort="quick").fit(X[:n_rows], spoilt)
    return {
        "error": rmse(streamed.predict(X[n_rows:]), f[n_rows:]),
        "error when read whole": rmse(whole.predict(X[n_rows:]), f[n_rows:]),
        "coverage": coverage(streamed, X[n_rows:], y[n_rows:]),
    }


def changed_columns(generator: np.random.Generator, n_rows: int) -> Measures:
    X = pd.DataFrame(generator.normal(size=(n_rows + 50, 15))).add_prefix("x")
    X = X.assign(hours=40.0, size=generator.lognormal(7.3, 0.4, len(X)), weight=generator.normal(70, 12, len(X)))
    # The check does not depend on how well the model is trained.
    model = DeepGPRegressor(max_steps=1, effort="quick").fit(X[:n_rows], (X["size"] + 100 * X["x0"])[:n_rows])
    new = X[n_rows:]
    changes = {
        "40 is 80": ("hours", new.assign(hours=80.0)[:1]),
        "one -999": ("size", new.assign(size=np.r_[-999, new["size"][1:]])),
        "square metres": ("size", new.assign(size=new["size"] / 10.76)),
        "pounds": ("weight", new.assign(weight=new["weight"] * 2.2)),
    }
    named = {change: repr(name) in with_warnings(model.predict, rows)[1] for change, (name, rows) in changes.items()}
    return named | {"clean rows": bool(with_warnings(model.predict, new)[1])}


def not_taken(code: float) -> Callable[[np.random.Generator, int], Measures]:
    def case(generator: np.random.Generator, n_rows: int) -> Measures:
        scores = generator.normal(size=(n_rows + N_NEW, 3))
        is_absent = generator.random(scores.shape) < [0.2, 0.2, 0]
        f = np.sin(1.5 * scores[:, 0]) + scores[:, 1] + 0.5 * scores[:, 2]
        y, is_whole = f + 0.1 * generator.normal(size=len(f)), ~is_absent[n_rows:].any(axis=1)
        coded, empty = (np.where(is_absent, cell, 100 + 10 * scores) for cell in (code, np.nan))
        (model, said), plain = (with_warnings(DeepGPRegressor().fit, x[:n_rows], y[:n_rows]) for x in (coded, empty))
        errors = [each.predict(x[n_rows:]) - f[n_rows:] for each, x in ((model, coded), (plain[0], empty))]
        return {
            "error over that with empty cells": rmse(errors[0][is_whole], 0) / rmse(errors[1][is_whole], 0),
            "noted": "no value" in said,
            "coverage": coverage(model, coded[n_rows:], y[n_rows:]),
        }

    return case


def empty_row(share_of_gaps: float) -> Callable[[np.random.Generator, int], Measures]:
    def case(generator: np.random.Generator, n_rows: int) -> Measures:
        x = generator.normal(size=(n_rows, 5))
        y = generator.random(n_rows) < expit(2 * x[:, 0] + 1.5 * x[:, 1] - 4.5)
        model = DeepGPClassifier().fit(np.where(generator.random(x.shape) < share_of_gaps, np.nan, x), y)
        return {"chance over the class's share": model.predict_proba(np.full((1, 5), np.nan))[0, 1] / y.mean()}

    return case


def sorted_batches(generator: np.random.Generator, n_rows: int) -> Measures:
    x = generator.normal(size=(n_rows + N_NEW, 2))
    y = 50 + 6 * x[:, 0] + 4 * np.sin(2 * x[:, 1]) + generator.normal(size=len(x))
    order = np.lexsort((y[:n_rows], np.arange(n_rows) >= n_rows // 2))
    order = np.r_[order, np.arange(n_rows, len(x))]
    X, y = pd.DataFrame({"Run": np.arange(1, len(x) + 1), "a": x[order, 0], "b": x[order, 1]}), y[order]
    model, said = with_warnings(DeepGPRegressor().fit, X[:n_rows], y[:n_rows])
    return {
        "named": "'Run'" in said,
        "error": rmse(model.predict(X[n_rows:]), y[n_rows:]),
        "coverage": coverage(model, X[n_rows:], y[n_rows:]),
    }


# Each case, and its two numbers of rows.
CASES = {
    "never failing": (never_failing, 400, 1200),
    "month ends": (calendar(lambda days: days.is_month_end), 270, 540),
    "quarter ends": (calendar(lambda days: days.is_quarter_end), 540, 1100),
    "first Mondays": (calendar(lambda days: (days.day_of_week == 0) & (days.day <= 7)), 270, 540),
    "rising through the month": (calendar(lambda days: days.day / days.days_in_month), 270, 540),
    "stream with 9999": (spoilt_stream, 2000, 8000),
    "changed columns": (changed_columns, 100, 1000),
    "0 for not taken": (not_taken(0), 120, 400),
    "-1 for not taken": (not_taken(-1), 120, 400),
    "999 for not taken": (not_taken(999), 120, 400),
    "empty row": (empty_row(0), 200, 600),
    "empty row after gaps": (empty_row(0.03), 200, 600),
    "sorted batches": (sorted_batches, 60, 240),
}


def table(results: records.Records, cases: dict[str, tuple[Callable, int, int]] = CASES) -> str:
    def cell(runs: pd.DataFrame, measure: str, n_rows: int) -> str:
        if runs.empty:
            return "not run"
        return f"{runs[measure].mean():.3g} ({runs[measure].min():.3g} to {runs[measure].max():.3g}), {n_rows:,} rows"

    lines = []
    for name, (_, *sizes) in cases.items():
        runs = {size: pd.DataFrame([run["measures"] for run in results.where(case=name, rows=size)]) for size in sizes}
        for measure in runs[sizes[0]]:
            lines.append([name, measure, *(cell(own, measure, size) for size, own in runs.items())])
    return records.markdown(["case", "measure", "fewer rows", "more rows"], lines)


def run_cases(experiment: str, cases: dict[str, tuple[Callable, int, int]], description: str) -> None:
    """Measure each case, which is a function and its two sizes, on the seeds that the command line names."""
    parser = records.parser_for(description, quick=False)
    parser.add_argument("--cases", nargs="+", default=list(cases), choices=list(cases))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--sizes", nargs="+", default=["small", "large"], choices=["small", "large"])
    arguments = parser.parse_args()
    results = records.start(arguments, experiment)
    warnings.simplefilter("ignore")
    for name, size in product(arguments.cases, arguments.sizes):
        case, n_rows = cases[name][0], cases[name][1 if size == "small" else 2]
        for seed in arguments.seeds:
            if results.lacks(**(key := {"case": name, "rows": n_rows, "seed": seed})):
                measures = case(np.random.default_rng(seed), n_rows)
                results.add(**key, measures={measure: round(float(value), 4) for measure, value in measures.items()})
        runs = pd.DataFrame([run["measures"] for run in results.where(case=name, rows=n_rows)])
        parts = [f"{each} {own.mean():.3g} ({own.min():.3g} to {own.max():.3g})" for each, own in runs.items()]
        print(f"{name}, {n_rows} rows: {'; '.join(parts)}", flush=True)


if __name__ == "__main__":
    run_cases("awkward_data", CASES, __doc__)
