"""The poster's mountain car: a sparse GP and a deep GP of widths 2-2-2-1 on half of a 100 × 100 grid.

python experiments/poster_mountain_car.py [--mode quick|short|full]
"""

from pathlib import Path

import numpy as np
import poster
from matplotlib.figure import Figure
from poster import Settings
from records import Records, listing

from stratagp import datasets
from stratagp.likelihoods import Gaussian

MODELS = {"SGP": Settings(1), "DGP": Settings(3)}
SIZE = 100


def surfaces_path(records: Records, model: str) -> Path:
    return records.path.with_name(f"{records.path.stem}_{model.lower()}.npz")


def run(settings: Settings, states: np.ndarray, steps: np.ndarray, surfaces: Path) -> dict:
    train, test = np.split(np.random.default_rng(0).permutation(len(steps)), 2)
    x = (states - states[train].mean(axis=0)) / states[train].std(axis=0)
    centre, scale = steps[train].mean(), steps[train].std()
    predictor, training = poster.train(settings, x[train], (steps[train] - centre) / scale, Gaussian(0.05), seed=0)
    predicted = predictor.distribution(x, centre=centre, scale=scale)
    mean, layers = predicted.mean, np.array([x, *predictor.layer_means(x)[:-1]])
    np.savez_compressed(surfaces, mean=mean.astype("f2"), layers=layers.astype("f2"))
    return training | {
        "log_likelihood": predicted.log_prob(steps)[test].mean(),
        "rmse": np.sqrt(np.mean((mean - steps)[test] ** 2)),
        "coverage_90": np.mean(np.abs(predicted.cdf(steps)[test] - 0.5) <= 0.45),
    }


def draw(records: Records, steps: np.ndarray, path: Path) -> None:
    """Below the surfaces, each hidden function is drawn over its own layer's inputs, without its linear mean."""
    sparse, deep = (dict(np.load(surfaces_path(records, model))) for model in MODELS)
    layers, value = deep["layers"].astype(float), {"cmap": "viridis", "vmin": 0, "vmax": steps.max()}
    figure = Figure(figsize=(13, 6), layout="constrained")
    top, bottom = figure.subplots(2, 4)
    for ax, title, surface in zip(top, ["truth", *MODELS], [steps, sparse["mean"], deep["mean"]], strict=False):
        ax.imshow(
            surface.reshape(SIZE, SIZE).T, origin="lower", extent=(-1.2, 0.6, -0.07, 0.07), aspect="auto", **value
        )
        ax.set(title=title, xlabel="position", ylabel="velocity")
    dots = top[3].scatter(*layers[-1].T, c=deep["mean"], s=2, **value)
    top[3].set(title="layer 3", xlabel="input 1", ylabel="input 2")
    figure.colorbar(dots, ax=top[3], label="steps to the goal")
    for ax, (layer, output) in zip(bottom, np.ndindex(2, 2), strict=True):
        shift = (layers[layer + 1] - layers[layer])[:, output]
        reach = np.abs(shift).max()
        figure.colorbar(ax.scatter(*layers[layer].T, c=shift, s=4, cmap="coolwarm", vmin=-reach, vmax=reach), ax=ax)
        ax.set(title=f"layer {layer + 1}, function {output + 1}", xlabel="input 1", ylabel="input 2")
    figure.savefig(path, dpi=75)


def table(records: Records) -> str:
    columns = {"": "{model}", "LL": "{log_likelihood:.2f}", "RMSE": "{rmse:.2f}", "90% coverage": "{coverage_90:.1%}"}
    return listing(records.where(), columns)


def main() -> None:
    arguments = poster.parser_for(__doc__, MODELS).parse_args()
    records, (states, steps) = poster.start(arguments, "poster_mountain_car"), datasets.mountain_car(SIZE)
    for model in arguments.models:
        if records.lacks(model=model):
            short = MODELS[model].shortened(lengthscale=0.5, steps=8000, batch=512, natural_step=0.1)
            settings = {"quick": MODELS[model].quick(), "short": short}.get(arguments.mode, MODELS[model])
            records.add(model=model, **run(settings, states, steps, surfaces_path(records, model)))
    if len(records.where()) == len(MODELS):
        draw(records, steps, records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
