"""Arrival delays from the eight inputs of the airline benchmark (Hensman et al. 2013), on the nycflights13 flights.

    python experiments/flights.py --data FOLDER

FOLDER holds flights.csv.gz and planes.csv. A random tenth of the complete rows is the test set.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from records import RESULTS, Records, listing
from sklearn.tree import DecisionTreeRegressor

import stratagp

MODELS = {"deep GP": {}, "one layer": {"n_layers": 1}}
BOOSTERS = {"NGBoost, normal": "Normal", "NGBoost, log-normal": "LogNormal", "NGBoost, our logarithm": "bent"}
Scored = tuple[float, np.ndarray, np.ndarray, np.ndarray]  # seconds to fit; each row's log density, mean and cdf


def read(folder: Path) -> np.ndarray:
    flights, planes = (pl.read_csv(folder / name, null_values="NA") for name in ("flights.csv.gz", "planes.csv"))
    joined = flights.join(planes.select("tailnum", built="year"), on="tailnum", maintain_order="left").select(
        "month",
        "day",
        pl.date("year", "month", "day").dt.weekday().alias("weekday"),
        (pl.col("year") - pl.col("built")).alias("age"),
        *("air_time", "distance", "arr_time", "dep_time", "arr_delay"),
    )
    return np.random.default_rng(0).permutation(joined.drop_nulls().to_numpy().astype(float))


def run_gp(arguments: dict, train: np.ndarray, test: np.ndarray) -> Scored:
    start, y = time.process_time(), test[:, -1]
    model = stratagp.DeepGPRegressor(**arguments).fit(train[:, :-1], train[:, -1])
    seconds, blocks = time.process_time() - start, model.predict_distribution(test[:, :-1]).blocks()
    return seconds, *np.hstack([[own.log_prob(y[rows]), own.mean, own.cdf(y[rows])] for rows, own in blocks])


def boosted(family: str, train: np.ndarray, y: np.ndarray, X: np.ndarray) -> Any:
    """Trees of depth 8 on a tenth of the rows each, until 10,000 validation rows stop improving."""
    import ngboost

    tree = DecisionTreeRegressor(max_depth=8, min_samples_leaf=30, random_state=0)
    settings = {"n_estimators": 1000, "learning_rate": 0.05, "minibatch_frac": 0.1, "verbose": False, "random_state": 0}
    booster = ngboost.NGBRegressor(Dist=getattr(ngboost.distns, family), Base=tree, **settings)
    booster.fit(train[10_000:, :-1], y[10_000:], train[:10_000, :-1], y[:10_000], early_stopping_rounds=30)
    return booster.pred_dist(X, booster.best_val_loss_itr + 1).dist


def run_ngboost(family: str, train: np.ndarray, test: np.ndarray) -> Scored:
    start, delays, y = time.process_time(), train[:, -1], test[:, -1]
    if family != "bent":
        shift = 20 - delays.min()
        predicted = boosted(family, train, delays + shift, test[:, :-1])
        return (
            time.process_time() - start,
            predicted.logpdf(y + shift),
            predicted.mean() - shift,
            predicted.cdf(y + shift),
        )
    # The logarithm that stratagp chooses for these rows, which is straight below their 0.5% quantile.
    low = np.quantile(delays, 0.005)
    gap = (np.median(delays) - low) / 2

    def logs(values: np.ndarray) -> np.ndarray:
        return np.log1p(np.maximum(values - low, 0) / gap) + np.minimum(values - low, 0) / gap

    predicted = boosted("Normal", train, logs(delays), test[:, :-1])
    log_probs = predicted.logpdf(logs(y)) - np.log(np.maximum(y - low, 0) + gap)
    mean = low + gap * np.expm1(predicted.mean() + predicted.var() / 2)
    return time.process_time() - start, log_probs, mean, predicted.cdf(logs(y))


def table(records: Records) -> str:
    columns = {
        "model": "{model}",
        "LL": "{log_likelihood:.3f}",
        "RMSE": "{rmse:.1f}",
        "90% coverage": "{coverage_90:.1%}",
    }
    runs = sorted(records.where(), key=lambda run: -run["log_likelihood"])
    return listing(runs, columns | {"CPU s": "{cpu_seconds:.0f}"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=[*MODELS, *BOOSTERS], choices=[*MODELS, *BOOSTERS])
    parser.add_argument("--cpus", type=int, help="default: all")
    parser.add_argument("--out", type=Path, default=RESULTS / "flights.jsonl")
    arguments = parser.parse_args()
    stratagp.use_cpus(arguments.cpus)
    records, rows = Records(arguments.out), read(arguments.data)
    test, train = np.split(rows, [len(rows) // 10])
    for model in (model for model in arguments.models if records.lacks(model=model)):
        is_ours = model in MODELS
        run, choice = (run_gp, MODELS[model]) if is_ours else (run_ngboost, BOOSTERS[model])
        seconds, log_probs, mean, below = run(choice, train, test)
        records.add(
            ("stratagp", "jax") if is_ours else ("ngboost",),
            model=model,
            log_likelihood=log_probs.mean(),
            rmse=np.sqrt(np.mean((mean - test[:, -1]) ** 2)),
            coverage_90=np.mean(np.abs(below - 0.5) <= 0.45),
            cpu_seconds=seconds,
        )
    print(table(records))


if __name__ == "__main__":
    main()
