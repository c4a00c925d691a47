"""The time and memory that it takes to choose five runs among many candidates.

python benchmarks/candidates.py
"""

import resource
import time

import numpy as np
import polars as pl

import stratagp


def main() -> None:
    generator, solvents = np.random.default_rng(0), ["water", "ethanol", "toluene", "acetone"]
    print("| candidates | CPU s | peak MB so far |\n|---|---|---|")
    for count in (1000, 100_000, 1_000_000):
        pool = pl.DataFrame(generator.random((count, 5))).with_columns(solvent=generator.choice(solvents, count))
        optimizer = stratagp.Optimizer(dict.fromkeys(pool.columns, (0, 1)) | {"solvent": solvents})
        optimizer.tell(pool[:30], np.sum((pool[:30, :5].to_numpy() - 0.3) ** 2, axis=1))
        began = time.process_time()
        optimizer.ask(5, pool)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"| {count:,} | {time.process_time() - began:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
