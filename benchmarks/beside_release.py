"""Fits and predictions beside an earlier release, CatBoost and SMT. Run it on an idle machine.

python benchmarks/beside_release.py --release CHECKOUT --table FILE [--parts PART...]

CHECKOUT is a folder with the release's source, as `git worktree add` makes it. The table's last column is its target.
The two models that `models` fits to 10,000 of its rows stay in --work, for the parts that follow it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy.stats import qmc
from worker import least_seconds

ROOT = Path(__file__).resolve().parents[1]
FIT = "import polars as pl, stratagp; t = pl.read_csv('{}'); stratagp.DeepGPRegressor().fit(t.drop('y'), t['y'])"
TIMED_FIT = """
import polars as pl, stratagp, time
table, model, began = pl.read_parquet("2000.parquet"), stratagp.DeepGPRegressor(), time.process_time()
model.fit(table.drop("y"), table["y"])
print(time.process_time() - began)
"""
TIMED = """
import polars as pl, statistics, stratagp, time
stratagp.use_cpus(1)
model, rows = stratagp.load("{model}"), pl.read_parquet("many.parquet")[:{rows}]
model.predict(rows[:1], return_std={with_std})
times = []
for repeat in range({repeats}):
    began = time.process_time()
    model.predict(rows, return_std={with_std})
    times.append(time.process_time() - began)
print(statistics.median(times))
"""
TIMED_EMULATOR = """
import numpy as np, statistics, stratagp, time, timeit
x, y, new = np.load("runs.npz").values()
model = stratagp.DeepGPRegressor(likelihood="noise_free").fit(x, y)
function = model.as_function() if hasattr(model, "as_function") else lambda row: model.predict(row[None])
print(statistics.median(timeit.timeit(lambda: function(row), number=1, timer=time.thread_time) for row in new))
"""
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def seconds(version: str, *arguments: object, cache: str = "cache") -> float:
    """Run Python with one version's source. Return what the program prints, or else its wall time with start-up."""
    settings = {"PYTHONPATH": f"{version}/src", "STRATAGP_CACHE_DIR": str(Path(cache).resolve())}
    began, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout) if done.stdout and arguments[0] == "-c" else time.perf_counter() - began


def report(name: str, release: float, ours: float, unit: str = "s", peer: str = "") -> None:
    print(f"| {name} | {release:.3g} {unit} | {ours:.3g} {unit} | {release / ours:.1f} | {peer} |", flush=True)


def first_fits(versions: list[str], arguments: argparse.Namespace) -> None:
    generator, times = np.random.default_rng(0), []
    for index, shape in enumerate([(150, 5), (120, 7), (190, 4)]):
        x = generator.uniform(-2, 2, shape)
        y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + 0.2 * generator.normal(size=len(x))
        pl.DataFrame(x).with_columns(y=y).write_csv(f"{index}.csv")
    for version in versions * arguments.repeats:
        with tempfile.TemporaryDirectory() as cache:
            commands = [["-m", "stratagp", "fit", f"{index}.csv", "--target", "y", "--out", "m.gp"] for index in (0, 1)]
            times.append([seconds(version, *run, cache=cache) for run in (*commands, ["-c", FIT.format("2.csv")])])
    names = "First `stratagp fit`, 150 × 5", "Then 120 × 7, by command", "Then 190 × 4, from Python"
    for name, pair in zip(names, np.median(np.reshape(times, (-1, 2, 3)), axis=0).T, strict=True):
        report(name, *pair)


def suggestions(versions: list[str], arguments: argparse.Namespace) -> None:
    """By the clock, from an empty cache and then from a warm one."""
    x, times = np.random.default_rng(0).random((60, 8)), []
    pl.DataFrame(x, [*"abcdefgh"]).with_columns(y=np.sin(4 * x[:, 0]) + x[:, 1] * x[:, 2] - x[:, 3] ** 2).write_csv(
        "runs.csv"
    )
    command = [
        "-m",
        "stratagp",
        "suggest",
        "runs.csv",
        "--target",
        "y",
        "--goal",
        "maximize",
        "-n",
        8,
        "--out",
        "n.csv",
    ]
    command += [f"--bound={name}=0:1" for name in "abcdefgh"]
    for version in versions * arguments.repeats:
        with tempfile.TemporaryDirectory() as cache:
            times.append([seconds(version, *command, cache=cache) for _ in range(2)])
    names = "First `stratagp suggest`, 8 runs from 60 × 8", "The same again"
    for name, pair in zip(names, np.median(np.reshape(times, (-1, 2, 2)), axis=0).T, strict=True):
        report(name, *pair)


def larger_fit(versions: list[str], arguments: argparse.Namespace) -> None:
    """In CPU time, from an empty cache, and without the imports."""
    table = pl.read_csv(arguments.table, infer_schema_length=None).sample(2000, shuffle=True, seed=0)
    table.rename({table.columns[-1]: "y"}).write_parquet("2000.parquet")
    with tempfile.TemporaryDirectory() as cache:
        report(
            "A regression on 2,000 rows, CPU", *(seconds(version, "-c", TIMED_FIT, cache=cache) for version in versions)
        )


def models(versions: list[str], arguments: argparse.Namespace) -> None:
    table = pl.read_csv(arguments.table, infer_schema_length=None).sample(fraction=1, shuffle=True, seed=0)
    table[:10_000].write_parquet("train.parquet")
    table[:, :-1].sample(arguments.rows, with_replacement=True, seed=0).write_parquet("many.parquet")
    for index, version in enumerate(versions):
        if not Path(f"{index}.gp").exists():
            seconds(
                version, "-m", "stratagp", "fit", "train.parquet", "--target", table.columns[-1], "--out", f"{index}.gp"
            )
    report("The model file", *(Path(f"{index}.gp").stat().st_size / 1e6 for index in (0, 1)), "MB")


def _warm(versions: list[str], rows: int, repeats: int, with_std: bool = True) -> list[float]:
    """Return each version's CPU seconds for a call to `predict`, on one core."""
    sizes = {"rows": rows, "repeats": repeats, "with_std": with_std}
    return [seconds(version, "-c", TIMED.format(model=f"{at}.gp", **sizes)) for at, version in enumerate(versions)]


def _catboost_seconds(rows: int, repeats: int) -> float:
    """Return the time of one model with its defaults, for the mean alone, on one core."""
    import catboost

    train, new = (pl.read_parquet(name).fill_null("").to_dict() for name in ("train.parquet", "many.parquet"))
    train, new = (pd.DataFrame({name: cells.to_numpy() for name, cells in part.items()}) for part in (train, new))
    model = catboost.CatBoostRegressor(
        cat_features=list(new.select_dtypes(exclude="number")), allow_writing_files=False
    )
    model.fit(train.iloc[:, :-1], train.iloc[:, -1], silent=True)
    return least_seconds(lambda: model.predict(new[:rows], thread_count=1), repeats)


def many_rows(versions: list[str], arguments: argparse.Namespace) -> None:
    report(f"Mean and std of {arguments.rows:,} rows, CPU", *_warm(versions, arguments.rows, 1))
    peer = f"CatBoost {_catboost_seconds(arguments.rows, 1):.2g} s"
    report("The mean alone", *_warm(versions, arguments.rows, 1, with_std=False), peer=peer)


def many_rows_by_command(versions: list[str], arguments: argparse.Namespace) -> None:
    peaks, clock = [], [time.perf_counter()]
    for index, version in enumerate(versions):
        peaks.append(
            seconds(version, "-c", PEAK, "-m", "stratagp", "predict", f"{index}.gp", "many.parquet", "--out", "out.csv")
        )
        clock.append(time.perf_counter())
    report("`stratagp predict` on them", *np.diff(clock))
    report("Its peak memory", *peaks, unit="MB")


def _served(version: str, index: int) -> float:
    """Export a version's model, and return the seconds of one row in onnxruntime, on one core."""
    import onnxruntime

    seconds(version, "-m", "stratagp", "export", f"{index}.gp", "--out", f"{index}.onnx")
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session, row = onnxruntime.InferenceSession(f"{index}.onnx", options), pl.read_parquet("many.parquet")[:1]
    kinds = {cell.name: (pl.String if "string" in cell.type else pl.Float64) for cell in session.get_inputs()}
    feed = {name: row[name].cast(kind).to_numpy() for name, kind in kinds.items()}
    return statistics.median(least_seconds(lambda: session.run(None, feed), 1) for _ in range(300))


def few_rows(versions: list[str], arguments: argparse.Namespace) -> None:
    peer = f"CatBoost {1000 * _catboost_seconds(1, 100):.2g} ms"
    report("One row in Python", *(1000 * each for each in _warm(versions, 1, 300)), "ms", peer)
    report("One row in onnxruntime", *(1000 * _served(version, index) for index, version in enumerate(versions)), "ms")
    report("The exported file", *(Path(f"{index}.onnx").stat().st_size / 1e6 for index in (0, 1)), "MB")
    loads = (["-c", f"import onnxruntime; onnxruntime.InferenceSession('{index}.onnx')"] for index in (0, 1))
    report("The memory to load it", *(seconds(versions[1], "-c", PEAK, *load) for load in loads), "MB")
    pl.read_parquet("many.parquet")[:10].write_csv("ten.csv")
    times = [
        [seconds(version, "-m", "stratagp", "predict", f"{at}.gp", "ten.csv") for at, version in enumerate(versions)]
        for _ in range(arguments.repeats)
    ]
    report("`stratagp predict` on ten rows, cold", *np.median(times, axis=0))


def emulators(versions: list[str], arguments: argparse.Namespace) -> None:
    """One point of an emulator of 100 runs. A release without `as_function` is timed through `predict`."""
    from smt.surrogate_models import KRG

    x, new = (qmc.LatinHypercube(8, rng=seed).random(count) for seed, count in enumerate((100, 500)))
    plain = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:] @ [10, 5, 2, 1, 0]
    for name, y in {"a plain result": plain, "a result that it takes the logarithm of": np.exp(plain / 6)}.items():
        np.savez("runs.npz", x, y, new)
        (kriging := KRG(print_global=False, n_start=1)).set_training_values(x, y)
        kriging.train()
        peer = statistics.median(least_seconds(partial(kriging.predict_values, row[None]), 1) for row in new)
        times = (1e6 * seconds(version, "-c", TIMED_EMULATOR) for version in versions)
        report(f"One point of an emulator, for {name}", *times, "µs", f"SMT {1e6 * peer:.0f} µs")


PARTS: dict[str, Callable[[list[str], argparse.Namespace], None]] = {
    part.__name__: part
    for part in (first_fits, suggestions, larger_fit, models, many_rows, many_rows_by_command, few_rows, emulators)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", type=os.path.abspath, required=True, metavar="CHECKOUT")
    parser.add_argument("--table", type=os.path.abspath, required=True, metavar="FILE")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "stratagp-benchmark"))
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="of the first fits and the cold prediction")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    os.chdir(arguments.work)
    print("| | release | now | ratio | peer |\n|---|---|---|---|---|")
    for part in arguments.parts:
        PARTS[part]([arguments.release, str(ROOT)], arguments)


if __name__ == "__main__":
    main()
