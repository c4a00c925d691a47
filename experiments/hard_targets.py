"""Changing noise, gross outliers, two modes and the mountain car's cliffs.

python experiments/hard_targets.py --mcycle mcycle.csv
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import norm, sem

from stratagp import DeepGPRegressor, datasets, use_cpus


def changing_noise(path: Path) -> None:
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    model = DeepGPRegressor().fit(table[:, :1], table[:, 1])
    times = np.r_[np.linspace(table[0, 0], 12, 50), 30, 57, 200][:, None]
    lower, upper = model.predict_distribution(times).interval(0.9)
    *early, at_30, at_57, at_200 = upper - lower
    print(f"mcycle, width of the 90% interval: at most {max(early):.1f} before 12 ms, {at_30:.1f} at 30 ms,")
    print(f"  {at_57:.1f} at 57 ms, where the data ends, and {at_200:.1f} at 200 ms")


def outliers(generator: np.random.Generator) -> None:
    x = generator.uniform(-2, 2, (2300, 2))
    y = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.1 * generator.normal(size=2300)
    spoilt = y[:300] + (np.arange(300) < 15) * generator.choice([-1, 1], 300) * generator.uniform(5, 10, 300)
    for likelihood in ("student_t", "auto"):
        models = (DeepGPRegressor(likelihood=likelihood).fit(x[:300], own) for own in (y[:300], spoilt))
        clean, dirty = (np.sqrt(np.mean((model.predict(x[300:]) - y[300:]) ** 2)) for model in models)
        print(f"likelihood={likelihood}: RMSE {clean:.3f} on clean rows, {dirty:.3f} with 5% outliers")


def two_modes(generator: np.random.Generator) -> None:
    x = generator.uniform(-2, 2, (4000, 1))
    size = 1 + 0.5 * np.sin(3 * x[:, 0])
    y = generator.choice([-1, 1], 4000) * size + 0.1 * generator.normal(size=4000)
    truth = np.log((norm.pdf(y, size, 0.1) + norm.pdf(y, -size, 0.1)) / 2)[2000:].mean()
    for latent_dim in (1, 0):
        predicted = DeepGPRegressor(latent_dim=latent_dim).fit(x[:2000], y[:2000]).predict_distribution(x[2000:])
        shares = [np.mean(np.abs(predicted.sample(10) - sign * size[2000:]) < 0.3) for sign in (-1, 1)]
        print(f"latent_dim={latent_dim}: log density {predicted.log_prob(y[2000:]).mean():.2f}, true {truth:.2f};")
        print(f"  {shares[0]:.0%} of the samples lie within 0.3 of one mode, and {shares[1]:.0%} of the other")


def cliffs() -> None:
    states, steps = datasets.mountain_car()
    errors = []
    for seed in range(6):
        train, test = np.split(np.random.default_rng(seed).permutation(len(steps)), [1000])
        predicted = DeepGPRegressor().fit(states[train], steps[train]).predict(states[test])
        errors.append(np.sqrt(np.mean((predicted - steps[test]) ** 2)))
    print(f"mountain car, six samples of 1,000 states: RMSE {np.mean(errors):.2f} ± {sem(errors):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mcycle", type=Path, help="the motorcycle table; left out if not given")
    arguments = parser.parse_args()
    use_cpus()
    if arguments.mcycle:
        changing_noise(arguments.mcycle)
    outliers(np.random.default_rng(1))
    two_modes(np.random.default_rng(1))
    cliffs()


if __name__ == "__main__":
    main()
