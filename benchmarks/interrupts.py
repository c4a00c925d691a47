"""Ctrl-C at random moments soon after `fit` and `predict` start. Each must exit with 130 and write nothing."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

STRATAGP = [sys.executable, "-m", "stratagp"]
FIT = ["fit", "train.csv", "--target", "y"]
COMMANDS = [FIT, ["predict", "model.gp", "new.csv"]]


def fault_of(command: list[str], seconds: float, folder: Path) -> str | None:
    (folder / "out").write_text("old")
    before = set(folder.iterdir())
    process = subprocess.Popen([*STRATAGP, *command, "--out", "out"], cwd=folder, stderr=subprocess.PIPE, text=True)
    time.sleep(seconds)
    process.send_signal(signal.SIGINT)
    told = process.communicate()[1]
    (folder / "out.interrupted").unlink(missing_ok=True)
    # Until Python itself has started, the signal kills the process. A shell reports that as 130 too.
    if process.returncode not in (130, -signal.SIGINT) or "Traceback" in told:
        return f"exit code {process.returncode}: {told[-300:]}"
    if (folder / "out").read_bytes() != b"old":
        return "the output was replaced"
    return f"left {strays}" if (strays := set(folder.iterdir()) - before) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=40)
    parser.add_argument("--seconds", type=float, nargs=2, default=(0, 3), metavar=("FROM", "TO"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # A background job starts with Ctrl-C ignored, and the commands would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    generator, n_right = np.random.default_rng(arguments.seed), 0
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as name:
        os.environ["STRATAGP_CACHE_DIR"], folder = cache, Path(name)
        # So many rows that neither command ends by itself first.
        a, b, error = generator.normal(size=(3, 1_000_000))
        table = pl.DataFrame({"a": a, "b": b, "y": np.sin(a) + b + 0.1 * error})
        table.write_csv(folder / "new.csv", float_precision=4)
        table.head(2000).write_csv(folder / "train.csv")
        subprocess.run(
            [*STRATAGP, *FIT, "--max-steps", "20", "--out", "model.gp"], cwd=folder, capture_output=True, check=True
        )
        for index, seconds in enumerate(generator.uniform(*arguments.seconds, arguments.tries)):
            command = COMMANDS[index % 2]
            fault = fault_of(command, seconds, folder)
            n_right += fault is None
            print(f"{command[0]} at {seconds:.2f} s: {fault or 'right'}", flush=True)
    print(f"{n_right} of {arguments.tries} tries exited with 130 and left the output untouched.")
    sys.exit(n_right < arguments.tries)


if __name__ == "__main__":
    main()
