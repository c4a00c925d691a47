"""First fits, a million predictions and one served row, beside an earlier release. Run it on an idle machine.

python benchmarks/beside_release.py --release PYTHON --table FILE [--parts PART...]

PYTHON is an interpreter that has the release installed. The table's last column is its target. The two models that are
fitted to it stay in --work, so that a second run is quicker.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

FIT = "import polars as pl, stratagp; t = pl.read_csv('{}'); stratagp.DeepGPRegressor().fit(t.drop('y'), t['y'])"
TIMED_FIT = """
import polars as pl, stratagp, time
table, model, began = pl.read_parquet("2000.parquet"), stratagp.DeepGPRegressor(), time.process_time()
model.fit(table.drop("y"), table["y"])
print(time.process_time() - began)
"""
TIMED = """
import polars as pl, statistics, stratagp, time
stratagp.use_cpus()
model, rows = stratagp.load("{model}"), pl.read_parquet("many.parquet")[:{rows}]
model.predict(rows[:1], return_std=True)
times = []
for _ in range({repeats}):
    began = time.perf_counter()
    model.predict(rows, return_std=True)
    times.append(time.perf_counter() - began)
print(statistics.median(times))
"""


def seconds(python: str, *arguments: object, cache: str = "cache") -> float:
    """What the program prints, or else its wall time with start-up."""
    began, environment = time.perf_counter(), os.environ | {"STRATAGP_CACHE_DIR": str(Path(cache).resolve())}
    done = subprocess.run([python, *map(str, arguments)], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout) if done.stdout and arguments[0] == "-c" else time.perf_counter() - began


def report(name: str, release: float, ours: float, unit: str = "s") -> None:
    print(f"| {name} | {release:.3g} {unit} | {ours:.3g} {unit} | {release / ours:.1f} |", flush=True)


def first_fits(pythons: list[str], arguments: argparse.Namespace) -> None:
    generator, times = np.random.default_rng(0), []
    for index, shape in enumerate([(150, 5), (120, 7), (190, 4)]):
        x = generator.uniform(-2, 2, shape)
        y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + 0.2 * generator.normal(size=len(x))
        pl.DataFrame(x).with_columns(y=y).write_csv(f"{index}.csv")
    for python in pythons * arguments.repeats:
        with tempfile.TemporaryDirectory() as cache:
            commands = [["-m", "stratagp", "fit", f"{index}.csv", "--target", "y", "--out", "m.gp"] for index in (0, 1)]
            times.append([seconds(python, *run, cache=cache) for run in (*commands, ["-c", FIT.format("2.csv")])])
    names = "First `stratagp fit`, 150 × 5", "Then 120 × 7, by command", "Then 190 × 4, from Python"
    for name, pair in zip(names, np.median(np.reshape(times, (-1, 2, 3)), axis=0).T, strict=True):
        report(name, *pair)


def larger_fit(pythons: list[str], arguments: argparse.Namespace) -> None:
    """In CPU time, from an empty cache, and without the imports."""
    table = pl.read_csv(arguments.table, infer_schema_length=None).sample(2000, shuffle=True, seed=0)
    table.rename({table.columns[-1]: "y"}).write_parquet("2000.parquet")
    with tempfile.TemporaryDirectory() as cache:
        report(
            "A regression on 2,000 rows, CPU", *(seconds(python, "-c", TIMED_FIT, cache=cache) for python in pythons)
        )


def models(pythons: list[str], arguments: argparse.Namespace) -> None:
    table = pl.read_csv(arguments.table, infer_schema_length=None).sample(fraction=1, shuffle=True, seed=0)
    table[: 2 * len(table) // 3].write_parquet("train.parquet")
    table[:, :-1].sample(arguments.rows, with_replacement=True, seed=0).write_parquet("many.parquet")
    for index, python in enumerate(pythons):
        if not Path(f"{index}.gp").exists():
            seconds(
                python, "-m", "stratagp", "fit", "train.parquet", "--target", table.columns[-1], "--out", f"{index}.gp"
            )


def _warm(python: str, index: int, rows: int, repeats: int) -> float:
    return seconds(python, "-c", TIMED.format(model=f"{index}.gp", rows=rows, repeats=repeats))


def many_rows(pythons: list[str], arguments: argparse.Namespace) -> None:
    report(f"Mean and std of {arguments.rows:,} rows", *(_warm(p, i, arguments.rows, 1) for i, p in enumerate(pythons)))
    commands = [["-m", "stratagp", "predict", f"{index}.gp", "many.parquet", "--out", "out.csv"] for index in (0, 1)]
    report("`stratagp predict` on them", *(seconds(p, *command) for p, command in zip(pythons, commands, strict=True)))


def few_rows(pythons: list[str], arguments: argparse.Namespace) -> None:
    import onnxruntime

    seconds(pythons[1], "-m", "stratagp", "export", "1.gp", "--out", "1.onnx")
    session, row, times = onnxruntime.InferenceSession("1.onnx"), pl.read_parquet("many.parquet")[:1], []
    kinds = {cell.name: (pl.String if "string" in cell.type else pl.Float64) for cell in session.get_inputs()}
    feed = {name: row[name].cast(kind).to_numpy() for name, kind in kinds.items()}
    for _ in range(200):
        began = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - began)
    report(
        "One row: warm `predict`, and onnxruntime",
        1000 * _warm(pythons[0], 0, 1, 100),
        1000 * statistics.median(times),
        "ms",
    )
    batches = [f"{count}: {1000 * _warm(pythons[1], 1, count, 30):.1f} ms" for count in (1, 2, 8, 64)]
    print(f"\nBatches through `predict`. {', '.join(batches)}")


PARTS: dict[str, Callable[[list[str], argparse.Namespace], None]] = {
    part.__name__: part for part in (first_fits, larger_fit, models, many_rows, few_rows)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", type=os.path.abspath, required=True, metavar="PYTHON")
    parser.add_argument("--table", type=os.path.abspath, required=True, metavar="FILE")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "stratagp-benchmark"))
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="of the first fits")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    os.chdir(arguments.work)
    print("| | release | now | ratio |\n|---|---|---|---|")
    for part in arguments.parts:
        PARTS[part]([arguments.release, sys.executable], arguments)


if __name__ == "__main__":
    main()
