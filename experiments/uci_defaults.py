"""DeepGPRegressor() with no arguments on the standard UCI splits, beside an exact GP and NGBoost.

    python experiments/uci_defaults.py [--data FOLDER]

Finished runs are skipped.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import baselines
import numpy as np
from records import RESULTS, Records, markdown
from scipy.stats import norm

import stratagp
from stratagp.datasets import Split, uci

SMALL = ["boston", "concrete", "energy", "wine_red", "yacht"]
LARGE = ["kin8nm", "naval", "power", "protein"]
# Scikit-learn's GP reaches a high density on wine_red only by spiking on its repeated rows.
BASELINE_SETS = {"sklearn_gp": ["boston", "concrete", "energy", "yacht"], "ngboost": SMALL}
Scores = dict[str, np.ndarray]


def gaussian_scores(mean: np.ndarray, std: np.ndarray, y: np.ndarray) -> tuple[Scores, Callable]:
    z = (y - mean) / std
    crps = std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    scores = {"mean": mean, "log_prob": norm.logpdf(y, mean, std), "crps": crps}
    return scores | {"is_covered": np.abs(z) <= norm.ppf(0.95)}, norm(mean, std).cdf


def run(method: str, data: Split, split: int) -> dict[str, float]:
    x, y, x_test, y_test = data
    start = time.perf_counter()
    if method == "stratagp":
        model = stratagp.DeepGPRegressor(random_state=split).fit(x, y)
        seconds = time.perf_counter() - start
        predicted = model.predict_distribution(x_test)
        rows = {"mean": predicted.mean, "log_prob": predicted.log_prob(y_test), "crps": predicted.crps(y_test)}
        # A rating's interval ends on its steps and includes them, so its coverage cannot be read off the cdf.
        (lower, upper), cdf = predicted.interval(0.9), predicted.cdf
        rows["is_covered"] = (lower <= y_test) & (y_test <= upper)
    else:
        rows, cdf = gaussian_scores(*getattr(baselines, method)(x, y, x_test, split), y_test)
        seconds = time.perf_counter() - start

    # Two scores that a spike cannot raise: the mean density over the target's rounding step,
    # and the log density of only those test rows that repeat no training row.
    step = np.median(np.diff(np.unique(y)))
    rounded = np.log(np.maximum(cdf(y_test + step / 2) - cdf(y_test - step / 2), 1e-16) / step)
    seen = {row.tobytes() for row in np.column_stack([x, y])}
    new = np.array([row.tobytes() not in seen for row in np.column_stack([x_test, y_test])])
    return {
        "log_likelihood": rows["log_prob"].mean(),
        "log_likelihood_rounded": rounded.mean(),
        "log_likelihood_new_rows": rows["log_prob"][new].mean(),
        "rmse": np.sqrt(np.mean((rows["mean"] - y_test) ** 2)),
        "crps": rows["crps"].mean(),
        "coverage_90": rows["is_covered"].mean(),
        "seconds": seconds,
    }


def table(records: Records) -> str:
    rows = []
    for name in sorted(SMALL + LARGE):
        splits = [run["split"] for run in records.where(data=name, method="stratagp")]
        for method in ["stratagp", *BASELINE_SETS]:
            if runs := [run for run in records.where(data=name, method=method) if run["split"] in splits or not splits]:
                column = {key: np.array([run[key] for run in runs]) for key in runs[0]}
                scores = column["log_likelihood"]
                error = f" ± {scores.std(ddof=1) / np.sqrt(len(runs)):.3f}" if len(runs) > 1 else ""
                rows.append(
                    [
                        *(name, method, str(len(runs)), f"{scores.mean():.3f}{error}"),
                        *(f"{column[f'log_likelihood_{kind}'].mean():.3f}" for kind in ("rounded", "new_rows")),
                        *(f"{column[key].mean():.3g}" for key in ("rmse", "crps")),
                        *(f"{column['coverage_90'].mean():.1%}", f"{column['seconds'].mean():.0f}"),
                    ]
                )
    header = ["data", "method", "splits", "LL", "LL rounded", "LL new rows", "RMSE", "CRPS", "90% coverage", "seconds"]
    return markdown(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder with the data files; default: download them")
    parser.add_argument("--sets", nargs="+", default=SMALL + LARGE, choices=SMALL + LARGE)
    parser.add_argument("--methods", nargs="+", default=["stratagp", *BASELINE_SETS])
    parser.add_argument("--splits", type=int, help="default: 20 for the small sets and 5 for the large")
    parser.add_argument("--cpus", type=int, help="default: all")
    parser.add_argument("--out", type=Path, default=RESULTS / "uci_defaults.jsonl")
    arguments = parser.parse_args()
    if "stratagp" in arguments.methods:
        stratagp.use_cpus(arguments.cpus)
    records = Records(arguments.out)
    for method in arguments.methods:
        packages = {"stratagp": ("stratagp", "jax"), "sklearn_gp": ("scikit-learn",)}.get(method, (method,))
        for name in (name for name in arguments.sets if name in BASELINE_SETS.get(method, SMALL + LARGE)):
            for split in range(arguments.splits or (20 if name in SMALL else 5)):
                key = {"data": name, "method": method, "split": split}
                if records.lacks(**key):
                    records.add(
                        packages, **key, seed=split, **run(method, uci(name, split, folder=arguments.data), split)
                    )
    print(table(records))


if __name__ == "__main__":
    main()
