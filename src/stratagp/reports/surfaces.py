"""A picture of a function of two inputs beside several models' fits."""

import os

import numpy as np
import polars as pl
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from stratagp.common.atomic_files import atomic_write


def write_surfaces(
    X: pl.DataFrame, y: pl.Series, predictions: dict[str, tuple[np.ndarray, np.ndarray]], path: str | os.PathLike[str]
) -> None:
    """X is a square grid whose second column varies fastest. `predictions` has each model's mean and std on it."""
    size = round(len(X) ** 0.5)
    extent = [float(end) for column in X.to_numpy().T for end in (column.min(), column.max())]
    stds = np.concatenate([std for _, std in predictions.values()])
    figure = Figure(figsize=(3.2 * (len(predictions) + 1) + 1, 5.8), layout="constrained")
    axes = figure.subplots(2, len(predictions) + 1, sharex=True, sharey=True)
    means = {"truth": y.to_numpy()} | {f"{name}: mean": mean for name, (mean, _) in predictions.items()}
    spreads = {f"{name}: uncertainty": std for name, (_, std) in predictions.items()}
    rows = [
        (axes[0], means, "viridis", Normalize(means["truth"].min(), means["truth"].max()), y.name),
        (axes[1, 1:], spreads, "magma", LogNorm(*np.quantile(stds, [0.01, 0.999])), "standard deviation"),
    ]
    for row, surfaces, colours, scale, label in rows:
        for ax, (title, values) in zip(row, surfaces.items(), strict=True):
            image = ax.imshow(
                values.reshape(size, size).T, colours, scale, origin="lower", extent=extent, aspect="auto"
            )
            ax.set_title(title)
        row[0].set_ylabel(X.columns[1])
        row[0].tick_params(labelleft=True)
        figure.colorbar(image, ax=row, label=label)
    axes[1, 0].remove()
    for ax in (axes[0, 0], *axes[1, 1:]):
        ax.set_xlabel(X.columns[0])
        ax.tick_params(labelbottom=True)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=90, metadata={"Software": None})
