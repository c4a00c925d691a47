"""The poster's regression figure: sparse and deep GPs on eight UCI sets.

python experiments/poster_uci.py [--data FOLDER] [--mode quick|short|full]
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import poster
from matplotlib.figure import Figure
from poster import Settings
from records import Records, markdown
from sklearn.preprocessing import StandardScaler

from stratagp import datasets
from stratagp.likelihoods import Gaussian

SETS = ["boston", "concrete", "energy", "kin8nm", "naval", "power", "protein", "wine_red"]
MODELS = {
    "SGP 100": Settings(1),
    "SGP 500": Settings(1, n_inducing=500),
    **{f"DGP {layers}": Settings(layers) for layers in range(2, 6)},
    "AEP 2": Settings(2, inference="aep", hidden_width=2),
    "DGP 2, no ARD": Settings(2, ard=False),
}
# A wider spread is written out, since its bar would flatten the others.
_WIDEST_DRAWN = 1.0
SMALL = ["boston", "concrete", "energy", "wine_red"]
# The published family costs twice as much, so of the larger sets only power has it.
SHORT = {name: {"covariance": "full", "steps": 3000, "batch": 256, "learning_rate": 0.03} for name in SMALL} | {
    "kin8nm": {"steps": 6000, "batch": 512, "learning_rate": 0.03},
    "naval": {"steps": 6000, "batch": 512, "learning_rate": 0.03},
    "power": {"covariance": "full", "steps": 6000, "batch": 512, "learning_rate": 0.01},
    "protein": {"steps": 20_000, "batch": 512, "learning_rate": 0.015},
}


class Extra(NamedTuple):
    """A run beyond the poster, which is compared with a model of the short mode on the same splits."""

    beside: str
    sets: list[str]
    n_splits: int
    settings: Callable[[Settings], Settings]  # from that model's


EXTRAS = {
    "DGP 2, as published": Extra("DGP 2", SMALL, 2, lambda _: MODELS["DGP 2"]),
    "DGP 3, as published": Extra("DGP 3", SMALL, 2, lambda _: MODELS["DGP 3"]),
    "DGP 5, rate 0.01": Extra("DGP 5", ["boston"], 20, lambda short: replace(short, learning_rate=0.01)),
    # At lengthscale 1, the first draws of seven hidden layers can scramble the inputs beyond recovery.
    "DGP 8, lengthscale 3": Extra(
        "DGP 5", ["kin8nm", "protein"], 3, lambda short: replace(short, layers=8, lengthscale=3.0)
    ),
}
# Mean test log-likelihoods in the order of SETS, from the poster's authors' report and logs.
POSTER = {
    "SGP 100": [-2.504, -3.192, -1.421, 0.965, 6.507, -2.789, -2.940, -0.951],
    "SGP 500": [-2.464, -3.097, -0.687, 1.149, 6.820, -2.766, -2.894, -0.936],
    "DGP 2": [-2.458, -3.082, -0.657, 1.364, 6.656, -2.727, -2.783, -0.951],
    "DGP 3": [-2.393, -3.059, -0.534, 1.388, 6.913, -2.696, -2.699, -0.948],
    "DGP 4": [-2.382, -3.040, -0.509, 1.380, 6.878, -2.699, -2.692, -0.947],
    "DGP 5": [-2.354, -3.004, -0.455, 1.380, 6.832, -2.712, -2.687, -0.947],
    "AEP 2": [-2.323, -3.160, -0.917, 1.047, 5.795, -2.840, -2.943, -0.958],
    "DGP 2, no ARD": [-2.502, -3.176, -0.678, 1.342, 6.688, -2.750, -2.788, -0.950],
}


def short_settings(published: Settings, name: str) -> Settings:
    if published.inference == "aep":
        return published.shortened(steps=1500, batch=128, learning_rate=0.03)
    # One layer has no draws to average over, so natural gradients bring it home in few steps.
    # But naval has almost no noise, and noisy gradients keep the noise variance from falling that far.
    if published.n_inducing > 100:
        batch = 2000 if name in SMALL else 1024
        return published.shortened(
            steps=500, batch=batch, learning_rate=0.05, natural_step=0.1, converge=name == "naval"
        )
    return published.shortened(**SHORT[name], natural_step=0.1, test_draws=published.test_draws)


def settings_for(model: str, mode: str, name: str) -> Settings:
    if extra := EXTRAS.get(model):
        return extra.settings(settings_for(extra.beside, mode, name))
    published = MODELS[model]
    return {"quick": published.quick(), "short": short_settings(published, name), "full": published}[mode]


def run(settings: Settings, data: datasets.Split, seed: int) -> dict:
    inputs, centre, scale = StandardScaler().fit(data.X_train), data.y_train.mean(), data.y_train.std()
    x, y = inputs.transform(data.X_train), (data.y_train - centre) / scale
    # EP's energy grows without end as the noise falls on repeated values, so it gets their rounding as a floor.
    floor = max(np.diff(np.unique(y)).min() ** 2 / 12, 1e-8) if settings.inference == "aep" else 1e-8
    predictor, training = poster.train(settings, x, y, Gaussian(0.05, floor), seed)
    predicted = predictor.distribution(inputs.transform(data.X_test), centre=centre, scale=scale)
    return training | {
        "log_likelihood": predicted.log_prob(data.y_test).mean(),
        "noise": predictor.model.likelihood.variance.value.item() + floor,
        "rmse": np.sqrt(np.mean((predicted.mean - data.y_test) ** 2)),
    }


def scores(records: Records, model: str, name: str) -> pd.Series:
    return pd.Series({run["split"]: run["log_likelihood"] for run in records.where(data=name, model=model)})


def table(records: Records) -> str:
    def row(model: str) -> list[str]:
        ours = [scores(records, model, name) for name in SETS]
        if model in EXTRAS:
            gains = [
                (own - scores(records, EXTRAS[model].beside, name)).dropna()
                for name, own in zip(SETS, ours, strict=True)
            ]
            cells = [f"{own.mean():+.2f}" if len(own) else "" for own in gains]
            label = f"{model}, over {EXTRAS[model].beside}"
        else:
            gains, label = ours, model
            cells = [
                f"{own.mean():.2f} ({other:.2f})" if len(own) else ""
                for own, other in zip(ours, POSTER[model], strict=True)
            ]
        counts = " or ".join(map(str, sorted({len(own) for own in gains} - {0}, reverse=True)))
        return [label, *cells, counts, f"{records.frame(model=model).cpu_seconds.mean():.0f}"]

    rows = [row(model) for model in (*MODELS, *EXTRAS) if records.where(model=model)]
    return markdown(["ours (poster)", *SETS, "splits", "CPU s"], rows)


def draw(records: Records, path: Path) -> None:
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    for index, (name, ax) in enumerate(zip(SETS, figure.subplots(2, 4, sharey=True).flat, strict=True)):
        for place, model in enumerate(MODELS):
            splits = scores(records, model, name).to_numpy()
            if len(splits) and splits.std() > _WIDEST_DRAWN:
                ax.text(0.02, place, f"{splits.mean():.3g} ± {splits.std():.3g}", transform=ax.get_yaxis_transform())
            elif len(splits):
                ax.errorbar(
                    splits.mean(), place, xerr=splits.std(), fmt="o", color="#1f5fa8", label="mean ± std over splits"
                )
        ax.plot([POSTER[model][index] for model in MODELS], range(len(MODELS)), "x", color="#c8500a", label="poster")
        ax.set(title=name, yticks=range(len(MODELS)), yticklabels=list(MODELS), ylim=(len(MODELS) - 0.5, -0.5))
        ax.locator_params(axis="x", nbins=4)
    legend = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=2, frameon=False)
    figure.supxlabel("test log-likelihood")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = poster.parser_for(__doc__, [*MODELS, *EXTRAS])
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--splits", type=int, default=20, help="the most splits of any set")
    arguments = parser.parse_args()
    records = poster.start(arguments, "poster_uci")
    for name in arguments.sets:
        has_all = name in SMALL or (arguments.mode == "full" and name != "protein")
        n_splits = min(1 if arguments.mode == "quick" else 20 if has_all else 5, arguments.splits)
        for split, model in product(range(n_splits), arguments.models):
            extra = EXTRAS.get(model)
            is_wanted = not extra or (arguments.mode == "short" and name in extra.sets and split < extra.n_splits)
            if is_wanted and records.lacks(data=name, model=model, split=split):
                data = datasets.uci(name, split, folder=arguments.data)
                settings = settings_for(model, arguments.mode, name)
                records.add(data=name, model=model, split=split, **run(settings, data, split))
    draw(records, records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
