"""What a category of 20,000 levels and a column of short texts add to the time and the memory of a fit.

python benchmarks/text_and_levels.py [--without]
"""

import argparse
import resource
import time

import numpy as np
import polars as pl

from stratagp import DeepGPRegressor, use_cpus

N_LEVELS, N_WORDS, N_NEW = 20_000, 10_000, 5000


def table(n_rows: int) -> tuple[pl.DataFrame, np.ndarray]:
    """Return six numbers, a category, and texts of 5 to 15 words that follow Zipf's law. All of them have effects."""
    generator = np.random.default_rng(0)
    x, levels = generator.normal(size=(n_rows, 6)), generator.permutation(n_rows) % N_LEVELS
    chances = 1 / np.arange(1, N_WORDS + 1)
    words = generator.choice(N_WORDS, (n_rows, 15), p=chances / chances.sum())
    is_written = np.arange(15) < generator.integers(5, 16, (n_rows, 1))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + 0.3 * generator.normal(size=n_rows)
    y += 0.7 * generator.normal(size=N_LEVELS)[levels] + 0.2 * np.sum(
        generator.normal(size=N_WORDS)[words] * is_written, 1
    )
    notes = [" ".join(f"w{word}" for word in own[kept]) for own, kept in zip(words, is_written, strict=True)]
    return pl.DataFrame(x).with_columns(shop=np.char.mod("s%d", levels), note=pl.Series(notes)), y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--cpus", type=int, help="default: all")
    parser.add_argument("--without", action="store_true", help="leave the category and the text out")
    arguments = parser.parse_args()
    use_cpus(arguments.cpus)
    X, y = table(arguments.rows + N_NEW)
    X = X.drop("shop", "note") if arguments.without else X
    began = time.process_time()
    model = DeepGPRegressor().fit(X[N_NEW:], y[N_NEW:])
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{seconds:.0f} CPU s, a peak of {peak:,.0f} MB, and R² {model.score(X[:N_NEW], y[:N_NEW]):.3f} on new rows")


if __name__ == "__main__":
    main()
