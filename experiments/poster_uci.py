"""The poster's regression figure: sparse and deep GPs on eight UCI sets.

python experiments/poster_uci.py [--data FOLDER] [--mode quick|short|full]
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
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
LONG, DEEPEST = "DGP 3, 20,000 steps", "DGP 8"
PUBLISHED = {f"{model}, as published": model for model in ("DGP 2", "DGP 3")}
# Beyond the poster, in the short mode: each model's sets, and its number of splits.
EXTRAS = {LONG: (["protein"], 5), DEEPEST: (["kin8nm", "protein"], 3)} | dict.fromkeys(PUBLISHED, (SMALL, 3))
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


def short_settings(published: Settings, n_rows: int) -> Settings:
    small = n_rows < 2000
    if published.inference == "aep":
        return published.shortened(steps=1500, batch=128, learning_rate=0.03)
    if published.n_inducing > 100:
        # One layer has no draws to average over, so natural gradients bring it home in few steps.
        return published.shortened(steps=500, batch=2000 if small else 1024, learning_rate=0.05, natural_step=0.1)
    steps = 2500 if small else 6000 if n_rows < 20_000 else 9000
    return published.shortened(steps=steps, batch=2000 if small else 512, learning_rate=0.03, natural_step=0.1)


def settings_for(model: str, mode: str, n_rows: int) -> Settings:
    if model in PUBLISHED:
        return MODELS[PUBLISHED[model]]
    if model == LONG:
        return replace(settings_for("DGP 3", mode, n_rows), steps=20_000)
    published = Settings(8) if model == DEEPEST else MODELS[model]
    return {"quick": published.quick(), "short": short_settings(published, n_rows), "full": published}[mode]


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


def scores(records: Records, model: str, name: str, key: str = "log_likelihood") -> np.ndarray:
    return np.array([run[key] for run in records.where(data=name, model=model)])


def table(records: Records) -> str:
    rows = []
    for model in (model for model in (*MODELS, *EXTRAS) if records.where(model=model)):
        published = POSTER.get((PUBLISHED | {LONG: "DGP 3"}).get(model, model), [None] * len(SETS))
        ours = [scores(records, model, name) for name in SETS]
        cells = [
            f"{splits.mean():.2f}" + (f" ({other:.2f})" if other else "") if len(splits) else ""
            for splits, other in zip(ours, published, strict=True)
        ]
        seconds = [run["cpu_seconds"] for run in records.where(model=model)]
        rows.append([model, *cells, f"{np.mean(seconds):.0f}" if seconds else ""])
    counts = [sorted({len(scores(records, model, name)) for model in MODELS} - {0}) for name in SETS]
    rows.append(["splits", *(" or ".join(map(str, own)) for own in counts), ""])
    return markdown(["ours (poster)", *SETS, "CPU s"], rows)


def draw(records: Records, path: Path) -> None:
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    for index, (name, ax) in enumerate(zip(SETS, figure.subplots(2, 4, sharey=True).flat, strict=True)):
        for place, model in enumerate(MODELS):
            splits = scores(records, model, name)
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
            sets, most_splits = EXTRAS.get(model, (SETS, n_splits))
            is_wanted = name in sets and split < most_splits and (model in MODELS or arguments.mode == "short")
            if is_wanted and records.lacks(data=name, model=model, split=split):
                data = datasets.uci(name, split, folder=arguments.data)
                settings = settings_for(model, arguments.mode, len(data.y_train))
                records.add(data=name, model=model, split=split, **run(settings, data, split))
    draw(records, records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
