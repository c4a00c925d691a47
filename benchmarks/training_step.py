"""The time of one training step, beside GPflux and GPyTorch. Run it on an idle machine, with `make benchmark`."""

import os
from typing import NamedTuple

import jax
import numpy as np
from peers import WIDEST_HIDDEN
from worker import OURS, PEERS, least_seconds, measure, peer_parser


class Shape(NamedTuple):
    layers: int
    width: int
    rows: int
    n_inducing: int = 100
    n_classes: int = 0


SHAPES = {
    "2 layers, 8 wide, 927 rows": Shape(2, 8, 927),
    "3 layers, 8 wide, 1,000 rows": Shape(3, 8, 1000),
    "3 layers, 9 wide, 10,000 rows": Shape(3, 9, 10_000),
    "784-30-10, 1,000 rows": Shape(2, 784, 1000, n_classes=10),
    "2 layers, 8 wide, 1,000 rows, M = 500": Shape(2, 8, 1000, n_inducing=500),
}


def gemm_rate() -> float:
    """The best float32 FLOP/s of XLA or NumPy on a large product."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers need the GPU too.
    matrix = np.random.default_rng(0).normal(size=(2048, 2048)).astype(np.float32)
    on_device, product = jax.device_put(matrix), jax.jit(lambda a: jax.numpy.matmul(a, a, precision="highest"))
    ways = (lambda: product(on_device).block_until_ready()), (lambda: matrix @ matrix)
    return 2 * 2048**3 / min(least_seconds(way, 6) for way in ways)


def product_flops(covariance: str, shape: Shape) -> int:
    """Only the products that touch the rows and are M wide.

    A layer has 2 for the distances, 3 for the features, and then 3 for a shared basis or 2 for each full output.
    """
    m, hidden = shape.n_inducing, min(shape.width, WIDEST_HIDDEN)
    widths = [shape.width, *[hidden] * (shape.layers - 1), shape.n_classes or 1]
    squares = sum(3 + (3 if covariance == "shared" and own > 1 else 2 * own) for own in widths[1:])
    return 2 * shape.rows * m * (m * squares + 2 * sum(widths[:-1]))


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--shapes", type=int, nargs="+", default=range(len(SHAPES)), help="their numbers, from 0")
    arguments, rate = parser.parse_args(), gemm_rate()
    print(f"GEMM rate: {rate / 1e9:.0f} GFLOP/s in float32\n")
    peers = [key for key in PEERS if getattr(arguments, key[0])]
    print("| ms per step | " + " | ".join(map(", ".join, peers + OURS)) + " |\n|---" + "|---" * len(peers + OURS) + "|")
    for name, shape in ([*SHAPES.items()][index] for index in arguments.shapes):
        ms = {key: measure(arguments, "step", *key, *shape)["ms"] for key in peers + OURS}
        cells, fastest = [f"{ms[key]:.1f}" for key in peers], min(ms[key] for key in peers)
        for key in OURS:
            share = product_flops(key[1], shape) / (ms[key] / 1000) / rate
            cells.append(f"{ms[key]:.1f} (**{fastest / ms[key]:.1f}×**, {share:.0%} of GEMM)")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
