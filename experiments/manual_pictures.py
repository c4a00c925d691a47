"""The pictures in the manual's guides.

python experiments/manual_pictures.py [NAME...]
"""

import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import simulators
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import qmc
from sklearn.datasets import load_diabetes
from trade_offs import formulation, formulator

import stratagp
from stratagp import DeepGPRegressor, ExactGPRegressor, reports
from stratagp.models import Predictor
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE
from stratagp.reports.inference import fit_plots, plot_pair
from stratagp.reports.study_plots import plot_front, plot_progress

FOLDER = Path(__file__).parents[1] / "docs" / "pictures"
GRID = np.linspace(0, 1, 400)[:, None]


def band(ax: Axes, title: str, model: DeepGPRegressor, x: np.ndarray, y: np.ndarray, truth: object = None) -> None:
    predicted = model.predict_distribution(GRID)
    ax.fill_between(GRID[:, 0], *predicted.interval(0.9), color=PALE, linewidth=0)
    if truth is not None:
        ax.plot(GRID, truth, "--", color=GREY, linewidth=1)
    ax.plot(GRID, predicted.mean, color=BLUE)
    ax.plot(x, y, ".", color="black", markersize=3)
    ax.set(title=title, xticks=[])


def _one_and_two_layers(function: Callable, count: int = 60) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    generator = np.random.default_rng(0)
    x = (np.arange(count) + generator.random(count))[:, None] / count
    y = generator.normal(function(x[:, 0]), 0.04)
    # A named kernel and likelihood leave the layers to work alone.
    deep = DeepGPRegressor(n_layers=2, kernel="rbf", likelihood="gaussian", n_inducing=40, max_steps=3000)
    return x, y, {"GP": ExactGPRegressor(kernel="rbf").fit(x, y), "Deep GP": deep.fit(x, y)}


def _compared(axes: Iterable[Axes], function: Callable) -> None:
    x, y, models = _one_and_two_layers(function)
    for ax, (name, model) in zip(axes, models.items(), strict=True):
        error = np.sqrt(np.mean((model.predict(GRID) - function(GRID[:, 0])) ** 2))
        band(ax, f"{name}: error {error:.3f}", model, x, y, function(GRID))


def _step(x: np.ndarray) -> np.ndarray:
    return 1.0 * (x > 0.5)


def step(figure: Figure) -> None:
    _compared(figure.subplots(1, 2, sharey=True), _step)


def layers(figure: Figure) -> None:
    (left, right), (x, y, models) = figure.subplots(1, 2), _one_and_two_layers(_step)
    fitted = models["Deep GP"].fitted_
    (hidden, last), at_rows = (Predictor(fitted.model).layer_means(fitted.encode(rows)) for rows in (GRID, x))
    left.plot(GRID, hidden, color=BLUE)
    left.plot(x, at_rows[0], ".", color="black", markersize=3)
    left.set(title="The hidden layer", xlabel="input", ylabel="hidden value")
    right.plot(hidden, fitted.numbers.scale.to_units(last), color=BLUE)
    right.plot(at_rows[0], y, ".", color="black", markersize=3)
    right.set(title="The last layer", xlabel="hidden value", ylabel="measurement")


def depth(figure: Figure) -> None:
    axes = figure.subplots(1, 4, sharey=True)
    _compared(axes[:2], lambda x: np.sin(7 * x))
    _compared(axes[2:], lambda x: np.sin(22 * x**5))


def tutorial(figure: Figure) -> None:
    X, y = load_diabetes(return_X_y=True, scaled=False, as_frame=True)
    assessment = reports.assess(
        DeepGPRegressor().fit(X[:350], y[:350].rename("progression")), X[350:], y[350:].to_numpy()
    )
    plots = reports.plot_predictions, reports.plot_calibration, reports.plot_importance
    for plot, ax in zip(plots, figure.subplots(1, 3), strict=True):
        plot(assessment, ax=ax)


def error_bars(figure: Figure) -> None:
    generator, (left, middle, right) = np.random.default_rng(1), figure.subplots(1, 3)
    batch = np.arange(96) // 8
    x = ((batch + generator.random(96)) / 12)[:, None]
    y = 3 * x[:, 0] + generator.normal(0, 0.5, 12)[batch] + generator.normal(0, 0.08, 96)
    band(left, "Twelve batches, taken as independent rows", ExactGPRegressor().fit(x, y), x, y, 3 * GRID)
    band(middle, "The same, with groups=batch", ExactGPRegressor().fit(x, y, groups=batch), x, y, 3 * GRID)
    middle.sharey(left)
    y = generator.normal(2.4 * x[:, 0] - 0.4, 0.12)
    cells = [f"{value:.3f}" if value > 0.5 else "<0.5" for value in y]
    model = ExactGPRegressor(bounds=(0, None)).fit(x, cells)
    band(right, 'Cells such as "<0.5", and a bound at 0', model, x, np.maximum(y, 0.5))


def emulation(figure: Figure) -> None:
    left, middle, right = figure.subplots(1, 3)
    x, exact = qmc.LatinHypercube(1, rng=1).random(20), DeepGPRegressor(likelihood="noise_free")

    def jumping(x: np.ndarray) -> np.ndarray:
        return np.sin(7 * x[:, 0]) + 2 * (x[:, 0] > 0.55)

    band(left, "20 exact runs, with a jump", exact.fit(x, jumping(x)), x, jumping(x), jumping(GRID))

    def costly(x: np.ndarray) -> np.ndarray:
        return (6 * x[:, 0] - 2) ** 2 * np.sin(12 * x[:, 0] - 4)

    few, cheap = np.array([[0], [0.4], [0.6], [1]]), 0.5 * costly(x) + 10 * x[:, 0] - 10
    exact.fit(np.vstack([x, few]), np.r_[cheap, costly(few)], fidelity=[0] * 20 + [1] * 4)
    band(middle, "4 costly runs, and 20 cheap ones", exact, few, costly(few), costly(GRID))
    middle.plot(x, cheap, "x", color=ORANGE, markersize=4)
    x, new = qmc.LatinHypercube(3, rng=0).random(12), np.array([[0.8, 0.2, 0.5]])
    right.plot(
        exact.fit(x, simulators.ringing(x)).predict_distribution(new).sample(20)[:, 0].T, color=PALE, linewidth=1
    )
    right.plot(simulators.ringing(new)[0], "--", color=GREY)
    right.set(title="Sampled curves, after 12 runs", xticks=[])


def explaining(figure: Figure) -> None:
    left, right = figure.subplots(1, 2)
    X, y = load_diabetes(return_X_y=True, scaled=False, as_frame=True)
    [found] = DeepGPRegressor().fit(X, y).explain(X[:1])
    order = np.argsort(np.abs(found))
    left.barh(X.columns[order], found[order], color=np.where(found[order] > 0, ORANGE, BLUE))
    left.set(title="One patient's prediction, less the average")
    x = qmc.LatinHypercube(3, rng=0).random(120)
    model = DeepGPRegressor(likelihood="noise_free").fit(x, simulators.ishigami(x))
    indices = stratagp.sensitivity(model, dict.fromkeys(["x0", "x1", "x2"], (0, 1)))
    for shift, kind, colour in ((-0.2, "first", BLUE), (0.2, "total", PALE)):
        value, lower, upper = np.transpose([[each, each.lower, each.upper] for each in getattr(indices, kind).values()])
        right.bar(np.arange(3) + shift, value, 0.4, yerr=[value - lower, upper - value], color=colour, label=kind)
    right.set(title="Sobol indices from 120 runs of Ishigami's function", xticks=range(3), xticklabels=indices.first)
    right.legend(frameon=False)


def study(figure: Figure) -> None:
    optimizer = formulator(seed=0)
    for count in (10, 5, 5, 5):
        optimizer.tell(points := optimizer.ask(count), [formulation(**point) for point in points])
    optimizer.ask(4)
    left, right = figure.subplots(1, 2)
    plot_front(optimizer, ax=left)
    plot_progress(optimizer, ax=right)


def knowledge(figure: Figure) -> None:
    generator, (left, middle, right) = np.random.default_rng(0), figure.subplots(1, 3)
    x, size = generator.uniform(0, 0.75, (60, 1)), generator.integers(1, 40, 60)
    y = 30 * np.exp(-3 * x[:, 0] + 0.2 * generator.normal(size=60))
    band(left, "A price that only falls", DeepGPRegressor(monotonic_cst=[-1]).fit(x, y), x, y)
    x = generator.random((60, 1))
    totals = (
        generator.poisson(size * np.exp(np.sin(5 * x[:, 0]) - 1)),
        generator.binomial(size, 1 / (1 + np.exp(8 * x[:, 0] - 4))),
    )
    for ax, y, name, title in zip(
        (middle, right), totals, ("exposure", "trials"), ("Claims a year", "Share of successes"), strict=True
    ):
        predicted = (
            DeepGPRegressor(**{name: 1}).fit(np.c_[x, size], y).predict_distribution(np.c_[GRID, 0 * GRID + 1000])
        )
        ax.fill_between(GRID[:, 0], *np.divide(predicted.interval(0.9), 1000), color=PALE, linewidth=0)
        ax.plot(GRID, predicted.mean / 1000, color=BLUE)
        ax.scatter(x, y / size, size, "black", linewidths=0)
        ax.set(title=f"{title}, dots by {name}", xticks=[])


def knowledge_in_time(figure: Figure) -> None:
    generator, (left, middle, right) = np.random.default_rng(0), figure.subplots(1, 3)
    x, month = generator.random((400, 1)), np.arange(96.0)
    lifetime, watched = generator.exponential(100 * np.exp(-2.5 * x[:, 0])), generator.uniform(1, 72, 400)
    given, failed = (x, pd.Series(np.minimum(lifetime, watched), name="months")), lifetime < watched
    reports.plot_survival(reports.assess(DeepGPRegressor().fit(*given, event=failed), *given, event=failed), left)
    y = (250 + 220 * x[:80, 0] + 15 * generator.normal(size=80)) % 360
    for quantile in (
        DeepGPRegressor(circular={"y": 360}).fit(x[:80], y).predict_distribution(GRID).quantile([0.05, 0.5, 0.95])
    ):
        middle.plot(GRID, quantile, ".", color=BLUE, markersize=1)
    middle.plot(x[:80], y, ".", color="black", markersize=3)
    middle.set(title="An angle, and its 90% interval", xticks=[], yticks=range(0, 361, 90))
    sales = (100 + 2 * month) * (1 + 0.2 * np.sin(np.pi * month / 6)) + 4 * generator.normal(size=96)
    given = pd.DataFrame({"month": month}), pd.Series(sales, name="sales")
    reports.plot_forecast(reports.assess(DeepGPRegressor().fit(*given, time="month"), *given), right)


def sets(figure: Figure) -> None:
    generator, ax, (a, b) = np.random.default_rng(0), figure.subplots(), np.mgrid[-4:4:300j, -2:2:100j]
    x = np.array([[-2, -0.5], [0, 0.7], [2, -0.5]])[y := np.arange(240) % 3] + generator.normal(0, 0.9, (240, 2))
    held = stratagp.DeepGPClassifier().fit(x, y).predict_set(np.c_[a.ravel(), b.ravel()])
    shown = ax.pcolormesh(
        a, b, held.sum(axis=1).reshape(a.shape), cmap=colormaps["Greys"].resampled(6), vmin=0.5, vmax=6.5
    )
    ax.scatter(*x.T, 12, np.array([BLUE, ORANGE, "black"])[y])
    ax.set(xlim=(-4, 4), ylim=(-2, 2), xticks=[], yticks=[])
    figure.colorbar(shown, label="classes in the set", ticks=[1, 2, 3]).ax.set_ylim(0.5, 3.5)


def rare_class(figure: Figure) -> None:
    generator = np.random.default_rng(0)
    x = np.c_[generator.uniform(0, 1, 3000), generator.integers(20, 70, 3000)]
    y = np.where(generator.random(3000) < 0.35 * x[:, 0] ** 4 * (70 - x[:, 1]) / 35, "bad", "good")
    model = stratagp.DeepGPClassifier(effort="quick").fit(x[:1500], y[:1500])
    assessment = reports.assess(model, x[1500:], y[1500:], costs={"bad": 10})
    plots = reports.plot_precision_recall, reports.plot_costs, reports.plot_reliability
    for plot, ax in zip(plots, figure.subplots(1, 3), strict=True):
        plot(assessment, ax=ax)


def inference(figure: Figure) -> None:
    (left, right), points = figure.subplots(1, 2), qmc.LatinHypercube(3, rng=0).random(50)
    runs = pd.DataFrame(points * [8, 2, 0.5] + [0, 2, 0], columns=["load", "stiffness", "play"])
    sag = (runs.load / runs.stiffness + runs.play * (1 - np.exp(-runs.load))).rename("sag")
    measured = {"load": [0.5, 1, 2, 3, 4, 5], "sag": [0.24, 0.47, 0.83, 1.20, 1.52, 1.87]}
    model, priors = DeepGPRegressor(likelihood="noise_free").fit(runs, sag), {"stiffness": (2, 4), "play": (0, 0.5)}
    plot_pair(found := stratagp.infer_parameters(model, measured, priors, noise_std=0.02), ("stiffness", "play"), left)
    fit_plots(found)["sag"](right)


def main() -> None:
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    for draw in (
        step,
        layers,
        depth,
        tutorial,
        error_bars,
        emulation,
        explaining,
        study,
        knowledge,
        knowledge_in_time,
        sets,
        rare_class,
        inference,
    ):
        if draw.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            draw(figure := Figure(figsize=(11, 3.3), layout="constrained"))
            figure.savefig(FOLDER / f"{draw.__name__}.png", dpi=85)


if __name__ == "__main__":
    main()
