"""The CPU time of each public operation on a small and a large table, in Python and by command, on one core.

python benchmarks/operations.py --small FILE --large FILE [--write]

The tables must hold only numbers, with the target last. --write puts the results into the manual.
"""

import argparse
import contextlib
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import polars as pl

ROOT = Path(__file__).resolve().parents[1]
# For each table: the rows to fit, the new rows, and the runs of a study.
SIZES = {"small": (300, 100, 30), "large": (4000, 1000, 200)}
N_EXPLAINED = 100
# Each operation's arguments to `stratagp`. Samples have no command.
COMMANDS = {
    "Intervals": "predict model.gp new.csv --out out.csv",
    "100 samples": None,
    f"`explain`, {N_EXPLAINED} rows": "predict model.gp few.csv --explain --out out.csv",
    "`novelty`": "predict model.gp new.csv --novelty --out out.csv",
    "`sensitivity`": "sensitivity model.gp",
    "`update`": "update model.gp new.csv --out updated.gp",
    "`report`": "report model.gp new.csv --out report.html",
    "`suggest`, 4 runs": "suggest runs.csv --target y --goal maximize -n 4 --out next.csv",
}


def cpu_seconds(work: Callable[[], object]) -> float:
    """Return the CPU time of the work, with that of any process that it starts."""

    def so_far() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = so_far()
    work()
    return so_far() - start


def time_table(path: str, n_fitted: int, n_new: int, n_runs: int) -> dict[str, list[float | None]]:
    """Return each operation's seconds in Python and by command. The files go to the working folder."""
    import stratagp
    from stratagp.reports import assess, write_report

    table = pl.read_csv(path, infer_schema_length=None).sample(n_fitted + n_new, shuffle=True, seed=0)
    table = table.rename({table.columns[-1]: "y"}).cast(pl.Float64)
    fitted, new, runs = table[:n_fitted], table[n_fitted:], table[:n_runs]
    for name, rows in {"new": new, "few": new[:N_EXPLAINED], "runs": runs}.items():
        rows.write_csv(f"{name}.csv")
    stratagp.DeepGPRegressor().fit(fitted.drop("y"), fitted["y"]).save("model.gp")
    model, updated, X = stratagp.load("model.gp"), stratagp.load("model.gp"), new.drop("y")
    space = {column.name: (column.min(), column.max()) for column in table.drop("y")}

    def suggest() -> None:
        (optimizer := stratagp.Optimizer(space, "maximize")).tell(runs.drop("y"), runs["y"])
        optimizer.ask(4)

    in_python = [
        lambda: model.predict_distribution(X).interval(0.9),
        lambda: model.predict_distribution(X).sample(100),
        lambda: model.explain(X[:N_EXPLAINED]),
        lambda: model.novelty(X),
        lambda sensitivity=stratagp.sensitivity: sensitivity(model, {}),
        lambda: updated.partial_fit(X, new["y"]),
        lambda: write_report(assess(model, X, new["y"]), "report.html"),
        suggest,
    ]

    def by_command(command: str) -> None:
        bounds = [f"--bound={name}={low}:{high}" for name, (low, high) in space.items() if "suggest" in command]
        done = subprocess.run([sys.executable, "-m", "stratagp", *command.split(), *bounds], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())

    return {
        name: [cpu_seconds(work), command and cpu_seconds(lambda command=command: by_command(command))]
        for (name, command), work in zip(COMMANDS.items(), in_python, strict=True)
    }


def as_table(times: list[dict[str, list[float | None]]]) -> str:
    lines = ["| CPU s | small, in Python | by command | large, in Python | by command |", "|---" * 5 + "|"]
    for name in COMMANDS:
        cells = ["" if seconds is None else f"{float(f'{seconds:.2g}'):g}" for own in times for seconds in own[name]]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--small", type=os.path.abspath, required=True, metavar="FILE")
    parser.add_argument("--large", type=os.path.abspath, required=True, metavar="FILE")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    os.environ |= {"STRATAGP_CPUS": "1", "OPENBLAS_NUM_THREADS": "1"}
    warnings.simplefilter("ignore")
    times = []
    for size, counts in SIZES.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            times.append(time_table(getattr(arguments, size), *counts))
    print(table := as_table(times))
    if arguments.write:
        page = ROOT / "docs" / "serving.md"
        page.write_text(re.sub(r"(<!-- operations.py -->\n\n)(\|.*\n)*", rf"\g<1>{table}\n", page.read_text()))


if __name__ == "__main__":
    main()
