"""Many quick fits of different widths and lengths in one process, with its memory maps and memory. Linux only."""

import argparse
import resource
import warnings
from pathlib import Path

import numpy as np

import stratagp


def maps_and_megabytes() -> tuple[int, float]:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return len(Path("/proc/self/maps").read_text().splitlines()), pages * resource.getpagesize() / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200, help="at least 4")
    parser.add_argument("--max-steps", type=int, default=200, help="from 200, a fit also refines and calibrates")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", stratagp.FitWarning)
    generator, used = np.random.default_rng(0), []
    for index in range(arguments.fits):
        # 29 and 7 share no factor, so the first 203 shapes all differ.
        x = generator.normal(size=(60 + 64 * (index % 7), 1 + index % 29))
        y = np.sin(x[:, 0]) + 0.1 * generator.normal(size=len(x))
        stratagp.DeepGPRegressor(max_steps=arguments.max_steps).fit(x, y).predict(x, return_std=True)
        used.append(maps_and_megabytes())
        print(f"fit {index + 1}, shape {x.shape}: {used[-1][0]:,} maps, {used[-1][1]:,.0f} MB", flush=True)
    *_, third, last = (quarter.max(axis=0) for quarter in np.array_split(np.array(used), 4))
    for name, before, after in zip(("Maps", "Megabytes"), third, last, strict=True):
        verdict = "level off" if after < 1.1 * before else "still grow"
        print(f"{name} {verdict}: at most {before:,.0f} in the third quarter of the fits, and {after:,.0f} in the last")


if __name__ == "__main__":
    main()
