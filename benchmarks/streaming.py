"""Time per step and peak memory on generated Parquet tables of 8 inputs, streamed and in memory. Linux only.

The largest table takes 3.6 GB in the temporary folder. Each measurement is a new process.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from worker import estimator, table

STEPS, PART_ROWS = 2000, 1_000_000


def write_table(path: Path, n_rows: int) -> None:
    x, y = table(PART_ROWS, 8)
    part = pl.DataFrame(np.column_stack([x, y]).astype("f4"), [*"abcdefgh", "y"]).lazy()
    # Each copy is shifted a little, so that no row repeats.
    copies = (part.with_columns(pl.all() + np.float32(1e-4 * index)) for index in range(n_rows // PART_ROWS))
    pl.concat(copies, parallel=False).sink_parquet(path, compression="lz4")
    os.sync()  # Or the fit would share the machine with the write-back.


def fit_default(path: Path) -> dict[str, float]:
    start = time.perf_counter()
    estimator().fit(path, "y")
    return {
        "s in all": time.perf_counter() - start,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def fit(path: Path, streamed: bool) -> dict[str, float]:
    """The clock is read after every round of 20 steps, through a hook that is no public name."""
    model, stamps, start = estimator(max_steps=STEPS, early_stopping=False, n_inducing=128), [], time.perf_counter()
    from stratagp.training import schedule

    after = schedule.Schedule.after
    schedule.Schedule.after = lambda *own: stamps.append(time.perf_counter()) or after(*own)
    if streamed:
        model.fit(path, "y")
    else:
        frame = pl.read_parquet(path)
        model.fit(frame.drop("y"), frame["y"])
    return {
        "ms per step": 1000 * (stamps[STEPS // 20 - 1] - stamps[0]) / (STEPS - 20),
        "s before the first step": stamps[0] - start,
        "s in all": time.perf_counter() - start,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--default", action="store_true", help="stream a whole default fit, not the sparse model")
    parser.add_argument("--task", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.task:
        task, path, n_rows = arguments.task
        tasks = {"write": lambda path: write_table(path, int(n_rows)), "default": fit_default}
        print(json.dumps(tasks[task](Path(path)) if task in tasks else fit(Path(path), task == "streamed")))
        return
    for millions in arguments.millions:
        with tempfile.TemporaryDirectory() as folder:
            for task in ["write", *["in memory"] * (millions == 1), "default" if arguments.default else "streamed"]:
                command = [sys.executable, __file__, "--task", task, folder + "/t.parquet", str(millions * PART_ROWS)]
                # A folder is streamed whatever its size.
                command[-2] = folder if task in ("streamed", "default") else command[-2]
                if result := json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout):
                    figures = ", ".join(f"{value:,.2f} {name}" for name, value in result.items())
                    print(f"{millions} million rows, {task}: {figures}", flush=True)


if __name__ == "__main__":
    main()
