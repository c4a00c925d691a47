"""The time of one training step, beside GPflux and GPyTorch. Run it on an idle machine, with `make benchmark`."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from step_worker import N_INDUCING

SHAPES = [(2, 8, 927), (3, 8, 1000), (3, 9, 10_000)]  # layers, width, rows
PEERS = [("gpflux", "graph"), ("gpflux", "xla"), ("gpytorch", "eager")]
OURS = [("stratagp", "shared"), ("stratagp", "full")]


def gemm_rate() -> float:
    """The best float32 FLOP/s of XLA or NumPy on a large product."""
    matrix = np.random.default_rng(0).normal(size=(2048, 2048)).astype(np.float32)
    on_device, product, times = jax.device_put(matrix), jax.jit(lambda a: a @ a), []
    for multiply in [lambda: product(on_device).block_until_ready()] * 8 + [lambda: matrix @ matrix] * 4:
        start = time.perf_counter()
        multiply()
        times.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(times)


def product_flops(covariance: str, layers: int, width: int, rows: int) -> int:
    """Only the rows × M × M products: 3 for the features, then 3 for a shared basis or 2 for each full output."""
    hidden = 3 + (3 if covariance == "shared" else 2 * width)
    return 2 * rows * N_INDUCING**2 * ((layers - 1) * hidden + 5)


def measure(python: str, library: str, variant: str, shape: tuple[int, ...]) -> dict:
    command = [python, str(Path(__file__).with_name("step_worker.py")), library, variant, *map(str, shape)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpflux", required=True, help="the Python of an environment with GPflux")
    parser.add_argument("--gpytorch", required=True, help="the Python of an environment with GPyTorch")
    pythons = vars(parser.parse_args()) | {"stratagp": sys.executable}
    results = [{key: measure(pythons[key[0]], *key, shape) for key in PEERS + OURS} for shape in SHAPES]
    rate = gemm_rate()

    print("| ms per step | " + " | ".join("{} layers, {} wide, {:,} rows".format(*shape) for shape in SHAPES) + " |")
    print("|---" * (len(SHAPES) + 1) + "|")
    for key in PEERS + OURS:
        cells = [f"{key[0]}, {key[1]}, {results[0][key]['precision']}"]
        for shape, own in zip(SHAPES, results, strict=True):
            ms = own[key]["ms"]
            ratio, share = (
                min(own[peer]["ms"] for peer in PEERS) / ms,
                product_flops(key[1], *shape) / (ms / 1000) / rate,
            )
            cells.append(f"{ms:.1f} (**{ratio:.1f}×**, {share:.0%} of GEMM)" if key in OURS else f"{ms:.1f}")
        print("| " + " | ".join(cells) + " |")
    print(f"\nGEMM rate: {rate / 1e9:.0f} GFLOP/s in float32")


if __name__ == "__main__":
    main()
