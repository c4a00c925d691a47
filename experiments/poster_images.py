"""The poster's classification tables and calibration plots, on MNIST and on rectangles.

    python experiments/poster_images.py mnist|rectangles|generated_rectangles [--data FOLDER] [--mode quick|short|full]

Results on generated rectangles are not comparable with the poster's, which are on the published files.
"""

from pathlib import Path

import numpy as np
import poster
from matplotlib.figure import Figure
from poster import Settings
from records import Records, markdown

from stratagp import datasets
from stratagp.likelihoods import Bernoulli, RobustMax


def column(layers: int, **changes: object) -> Settings:
    return Settings(layers, **{"ard": False, "lengthscale": 2.0, "variance": 2.0, "batch": 1000} | changes)


MODELS = {
    "SGP 100": column(1),
    "SGP 500": column(1, n_inducing=500),
    "DGP 2": column(2),
    "DGP 3": column(3),
    "DGP 2 ARD": column(2, ard=True),
    "DGP 3 ARD": column(3, ard=True),
    "AEP 2": column(2, inference="aep"),
}
# The poster's columns: log-likelihood, and accuracy in percent.
POSTER = {
    "mnist": {
        "SGP 100": (-0.2807, 92.26),
        "SGP 500": (-0.2623, 92.88),
        "DGP 2": (-0.0778, 97.89),
        "DGP 3": (-0.0721, 97.98),
        "DGP 3 ARD": (-0.0729, 97.99),
        "AEP 2": (-0.1294, 96.46),
    },
    "rectangles": {
        "SGP 100": (-0.6575, 72.12),
        "SGP 500": (-0.6541, 72.87),
        "DGP 2": (-0.4817, 76.74),
        "DGP 3": (-0.4643, 77.47),
        "DGP 2 ARD": (-0.4646, 77.51),
        "AEP 2": (-0.4815, 75.19),
    },
}
N_BINS = 10


def short_settings(published: Settings, n_rows: int) -> Settings:
    steps = 8000 if n_rows > 20_000 else 3000
    if published.inference == "aep":
        return published.shortened(lengthscale=5.0, steps=steps // 2, batch=250)
    if published.layers == 1:
        # On validation rows, the deep models' longer lengthscale and higher rate cost one layer 2% of accuracy.
        return published.shortened(steps=steps // 2 if published.n_inducing > 100 else steps)
    return published.shortened(lengthscale=5.0, learning_rate=0.02, steps=steps)


def reliability(probabilities: np.ndarray, happened: np.ndarray) -> dict:
    """Equal bins of probability, and the expected calibration error over them."""
    probabilities, happened = probabilities.ravel(), happened.ravel()
    bins = np.minimum((probabilities * N_BINS).astype(int), N_BINS - 1)
    counts, claimed, seen = (np.bincount(bins, values, N_BINS) for values in (None, probabilities, happened))
    filled = counts > 0
    return {
        "ece": round(np.abs(claimed - seen).sum() / counts.sum(), 5),
        "counts": counts[filled].tolist(),
        "claimed": (claimed[filled] / counts[filled]).round(4).tolist(),
        "seen": (seen[filled] / counts[filled]).round(4).tolist(),
    }


def run(settings: Settings, data: datasets.Split) -> dict:
    n_classes = int(data.y_train.max()) + 1
    likelihood = Bernoulli() if n_classes == 2 else RobustMax(n_classes)
    predictor, training = poster.train(settings, data.X_train, data.y_train, likelihood, seed=0)
    probabilities, truth = predictor.probabilities(data.X_test), np.eye(n_classes, dtype=bool)[data.y_test]
    right = probabilities.argmax(axis=1) == data.y_test
    return training | {
        "log_likelihood": np.log(probabilities[truth]).mean(),
        "accuracy": right.mean(),
        "top_label": reliability(probabilities.max(axis=1), right),
        "pooled": reliability(probabilities, truth),
    }


def table(records: Records) -> str:
    published = POSTER["mnist" if "mnist" in records.path.name else "rectangles"]
    rows = [
        [
            *(model, f"{run['log_likelihood']:.4f}", f"{run['accuracy']:.2%}", f"{score:.4f}", f"{accuracy:.2f}%"),
            *(f"{run['top_label']['ece']:.4f}", f"{run['pooled']['ece']:.4f}", f"{run['cpu_seconds']:.0f}"),
        ]
        for model, (score, accuracy) in published.items()
        for run in records.where(model=model)
    ]
    return markdown(["", "LL", "accuracy", "poster LL", "poster accuracy", "top ECE", "pooled ECE", "CPU s"], rows)


def draw_calibration(records: Records, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    titles = {"top_label": "the most probable class", "pooled": "all classes pooled, as on the poster"}
    for ax, (kind, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        ax.plot([0, 1], [0, 1], ":", color="grey")
        for model in ("SGP 100", "SGP 500", "DGP 2", "DGP 3"):
            for run in records.where(model=model):
                counts, claimed, seen = (np.array(run[kind][key]) for key in ("counts", "claimed", "seen"))
                error = np.sqrt(claimed * (1 - claimed) / counts)
                ax.errorbar(claimed, seen, error, fmt=".-", label=f"{model}: ECE {run[kind]['ece']:.4f}")
        ax.set(title=title, xlabel="predicted probability", ylabel="share that came true (± 1 s.e.)", ylim=(0, 1))
        ax.legend(frameon=False, loc="lower right", fontsize=9)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = poster.parser_for(__doc__, MODELS)
    parser.add_argument("images", choices=["mnist", "rectangles", "generated_rectangles"])
    arguments = parser.parse_args()
    records, quick = poster.start(arguments, f"poster_{arguments.images}"), arguments.mode == "quick"
    if arguments.images == "generated_rectangles":
        data = datasets.generated_rectangles(200, 200) if quick else datasets.generated_rectangles()
    else:
        data = getattr(datasets, arguments.images)(folder=arguments.data)
    published = POSTER[arguments.images.removeprefix("generated_")]
    for model in arguments.models:
        if model in published and records.lacks(model=model):
            modes = {"quick": MODELS[model].quick(), "short": short_settings(MODELS[model], len(data.y_train))}
            settings = modes.get(arguments.mode, MODELS[model])
            records.add(model=model, **run(settings, poster.first_rows(data, 200) if quick else data))
    draw_calibration(records, records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
