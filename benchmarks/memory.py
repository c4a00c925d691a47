"""Memory must not grow with the rows predicted, or with the number of fits. Linux only."""

import re
import time
import warnings
from pathlib import Path

import numpy as np

import stratagp


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (n_rows, 2))
    return x, np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.1 * generator.normal(size=n_rows)


def prediction() -> None:
    model = stratagp.DeepGPRegressor(n_inducing=32, max_steps=300).fit(*table(300))
    model.predict(table(10_000)[0], return_std=True)
    for n_rows in (100_000, 1_000_000):
        x = table(n_rows)[0]
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
        before, start = megabytes("VmRSS"), time.perf_counter()
        mean, std = model.predict(x, return_std=True)
        extra, output = megabytes("VmHWM") - before, (mean.nbytes + std.nbytes) / 2**20
        seconds = time.perf_counter() - start
        print(f"predict {n_rows:,} rows: peak +{extra:.0f} MB, of which {output:.0f} MB is output; {seconds:.0f} s")
        del mean, std


def repeated_fits() -> None:

    for count, n_rows in enumerate(range(100, 150), 1):
        x, y = table(n_rows)
        stratagp.DeepGPRegressor(max_steps=200).fit(x, y).predict(x)
        if count % 5 == 0:
            print(f"after {count} fits: {megabytes('VmRSS'):.0f} MB")


if __name__ == "__main__":
    stratagp.use_cpus()
    warnings.simplefilter("ignore", stratagp.FitWarning)
    prediction()
    repeated_fits()
