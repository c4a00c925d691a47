"""The wall time and cover of a fit under max_seconds, with no compiled code at hand. Run it on an idle machine."""

import argparse
import os
import time

import polars as pl

import stratagp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="its last column is the target, and a random third is held out")
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    os.environ["STRATAGP_CACHE_MB"] = "0"
    stratagp.use_cpus()
    table = pl.read_csv(arguments.table, infer_schema_length=None).sample(fraction=1, shuffle=True, seed=0)
    test, train = table[: len(table) // 3], table[len(table) // 3 :]
    model, began = stratagp.DeepGPRegressor(max_seconds=arguments.seconds), time.perf_counter()
    model.fit(train[:, :-1], train[:, -1])
    seconds, scores = time.perf_counter() - began, stratagp.reports.assess(model, test[:, :-1], test[:, -1]).scores()
    print(f"{len(train):,} rows in {seconds:.1f} s: cover {scores['coverage_90']:.1%}, RMSE {scores['rmse']:.4g}")


if __name__ == "__main__":
    main()
