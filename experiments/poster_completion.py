"""The poster's image completion: an MNIST digit's left 14 columns predict its right 14.

python experiments/poster_completion.py [--data FOLDER] [--mode quick|short|full]
"""

from dataclasses import replace
from pathlib import Path
from typing import Self

import jax
import numpy as np
import poster
from matplotlib.figure import Figure
from poster import Settings
from records import Records, markdown
from scipy.special import expit
from skimage.metrics import structural_similarity
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsClassifier

from stratagp import datasets
from stratagp.likelihoods import Gaussian, Likelihood
from stratagp.models import Predictor
from stratagp.objectives import Batch

MODELS = {
    name: Settings(layers, ard=False, lengthscale=2.0, variance=2.0, batch=1000)
    for layers, name in enumerate(["SGP", "DGP 2", "DGP 3", "DGP 4"], 1)
}
MODELS |= {f"DGP 4, {count} points": replace(MODELS["DGP 4"], n_inducing=count) for count in (300, 500)}
MODELS["DGP 4, 300 points, 60 wide"] = replace(MODELS["DGP 4, 300 points"], hidden_width=60)
MODELS |= {f"{name} logistic": MODELS[name] for name in ("SGP", "DGP 3")}
MODELS["DGP 3 logistic, latent"] = replace(MODELS["DGP 3"], latent_dim=4, ard=True, n_inducing=200)
SHORT = {"lengthscale": 4.0, "variance": 1.0, "learning_rate": 0.02, "batch": 250, "steps": 12_000}
SHORT_EXCEPT = {
    "DGP 4, 300 points, 60 wide": {"steps": 4000},
    # At the usual rate, training learns to ignore the latent inputs.
    "DGP 3 logistic, latent": {"learning_rate": 0.004},
}
BASELINES = {"mean image": DummyRegressor(), "ridge": RidgeCV(np.logspace(-1, 4, 11), gcv_mode="svd")}
POSTER = {"SGP": 0.428, "DGP 2": 0.597, "DGP 3": 0.611, "DGP 4": 0.627}
N_SHOWN = 16
N_SAMPLES_DRAWN = {"SGP": 0, "DGP 4, 300 points": 3, "DGP 3 logistic, latent": 5}


class OneNoiseLevel(Gaussian):
    """With a level for each pixel, the bound spends its effort on the border, which is always black."""

    def for_outputs(self, n_outputs: int) -> Self:
        return self


class Logistic(Likelihood):
    """A pixel's brightness is sigmoid(f), scored by cross-entropy. Unlike a Gaussian mean, it can be truly black."""

    def expected_log_prob(self, mean: jax.Array, variance: jax.Array, batch: Batch, key: jax.Array) -> jax.Array:
        f = mean + variance**0.5 * jax.random.normal(key, (len(mean), 1), mean.dtype)
        return batch.y * mean - jax.nn.softplus(f)


def mean_pixels(predictor: Predictor, left: np.ndarray) -> np.ndarray:
    mean, variance = predictor.marginals(left)
    is_logistic = isinstance(predictor.model.likelihood, Logistic)
    return (expit(mean / np.sqrt(1 + np.pi / 8 * variance)) if is_logistic else mean).mean(axis=2)


def halves(images: np.ndarray) -> list[np.ndarray]:
    return [half.reshape(len(images), -1) for half in np.split(images.reshape(-1, 28, 28), 2, axis=2)]


def joined(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.concatenate([left.reshape(-1, 28, 14), right.reshape(-1, 28, 14)], axis=2)


def scores(left: np.ndarray, right: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    predicted = predicted.clip(0, 1)
    pairs = list(zip(joined(left, right), joined(left, predicted), strict=True))
    return {
        "ssim_half": np.mean([structural_similarity(a[:, 14:], b[:, 14:], data_range=1) for a, b in pairs]),
        "ssim_whole": np.mean([structural_similarity(a, b, data_range=1) for a, b in pairs]),
        "rmse": np.sqrt(np.mean((predicted - right) ** 2)),
    }


def shown_path(records: Records, model: str) -> Path:
    return records.path.with_name(f"{records.path.stem}_{''.join(filter(str.isalnum, model.lower()))}.npz")


def most_ambiguous(data: datasets.Split) -> np.ndarray:
    """The test images whose left half suits two digits equally, going by its nearest training images."""
    neighbours = KNeighborsClassifier(30).fit(halves(data.X_train)[0], data.y_train)
    images = data.X_test[:2000]
    runner_up = np.sort(neighbours.predict_proba(halves(images)[0]))[:, -2]
    return images[np.argsort(-runner_up, kind="stable")[:N_SHOWN]]


def digits_among(left: np.ndarray, samples: np.ndarray, data: datasets.Split) -> float:
    """The mean number of different digits that nearest neighbours see in the samples of one image."""
    neighbours = KNeighborsClassifier(5).fit(data.X_train, data.y_train)
    digits = np.array([neighbours.predict(joined(left, right).reshape(len(left), -1)) for right in samples])
    return np.mean([len(set(own)) for own in digits.T])


def run(settings: Settings, data: datasets.Split, logistic: bool, ambiguous: np.ndarray, shown: Path | None) -> dict:
    (left, right), likelihood = halves(data.X_test), Logistic() if logistic else OneNoiseLevel(0.05)
    predictor, training = poster.train(settings, *halves(data.X_train), likelihood, seed=0)
    f = predictor.distribution(ambiguous, n_outputs=right.shape[1], latent=True).sample(200, random_state=0)
    samples = expit(f) if logistic else f.clip(0, 1)
    pictures = {
        "mean": mean_pixels(predictor, ambiguous).clip(0, 1),
        "std": samples.std(axis=0),
        "samples": samples[:5],
    }
    if shown:
        np.savez_compressed(shown, **{name: np.rint(255 * own).astype("u1") for name, own in pictures.items()})
    mean = np.concatenate([mean_pixels(predictor, left[start : start + 256]) for start in range(0, len(left), 256)])
    return training | scores(left, right, mean) | {"digits": digits_among(ambiguous, samples[:20], data)}


def draw(records: Records, left: np.ndarray, right: np.ndarray, path: Path) -> None:
    rows = {"truth": joined(left, right)}
    for model in (model for model in N_SAMPLES_DRAWN if records.where(model=model)):
        with np.load(shown_path(records, model)) as shown:
            rows[f"{model}: mean"] = joined(left, shown["mean"] / 255)
            rows[f"{model}: 4 × std"] = joined(left / 4, shown["std"] / 255 * 4)
            samples = shown["samples"][: N_SAMPLES_DRAWN[model]]
            rows |= {f"{model}: sample {n}": joined(left, own / 255) for n, own in enumerate(samples, 1)}
    figure = Figure(figsize=(10, 0.47 * len(rows) + 0.1), layout="constrained")
    ax = figure.subplots()
    ax.imshow(np.vstack([np.hstack(row) for row in rows.values()]), cmap="gray_r", vmin=0, vmax=1)
    ax.set(xticks=[], yticks=14 + 28 * np.arange(len(rows)), yticklabels=list(rows))
    figure.savefig(path, dpi=90)


def table(records: Records) -> str:
    def row(run: dict) -> list[str]:
        errors = [f"{run[key]:.3f}" for key in ("ssim_half", "ssim_whole", "rmse")]
        sampled = [f"{run['digits']:.1f}", f"{run['cpu_seconds']:.0f}"] if "digits" in run else ["", ""]
        return [run["model"], str(POSTER.get(run["model"], "")), *errors, *sampled]

    header = ["", "poster", "SSIM, right half", "SSIM, whole image", "RMSE", "digits in 20 samples", "CPU s"]
    return markdown(header, [row(run) for model in (*BASELINES, *MODELS) for run in records.where(model=model)])


def main() -> None:
    arguments = poster.parser_for(__doc__, MODELS).parse_args()
    records, data = poster.start(arguments, "poster_completion"), datasets.mnist(folder=arguments.data)
    data = poster.first_rows(data, 200) if arguments.mode == "quick" else data
    for model, baseline in BASELINES.items():
        if records.lacks(model=model):
            left, right = halves(data.X_test)
            predicted = baseline.fit(*halves(data.X_train)).predict(left)
            records.add(("scikit-learn",), model=model, **scores(left, right, predicted))
    left, right = halves(most_ambiguous(data))
    for model in arguments.models:
        if records.lacks(model=model):
            short = MODELS[model].shortened(**SHORT | SHORT_EXCEPT.get(model, {}))
            settings = {"quick": MODELS[model].quick(), "short": short}.get(arguments.mode, MODELS[model])
            shown = shown_path(records, model) if model in N_SAMPLES_DRAWN else None
            records.add(model=model, **run(settings, data, "logistic" in model, left, shown))
    draw(records, left, right, records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
