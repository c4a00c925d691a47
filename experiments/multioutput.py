"""`AutoregressiveGPRegressor` beside independent GPs, on Jura, EEG, exchange rates and correlated noise.

    python experiments/multioutput.py --data FOLDER

FOLDER holds NAME.csv and NAME.train.csv for jura, eeg and exchange. Test cells are empty only in the second.
"""

from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from records import Records, grid, parser_for, start

import stratagp

INPUTS = {"jura": ["Xloc", "Yloc"], "eeg": ["time"], "exchange": ["day"]}
CORRELATIONS = (-0.8, 0.0, 0.5, 0.9)


def independent(X: pl.DataFrame, y: np.ndarray, is_logged: bool, **small: int) -> list[np.ndarray]:
    """An exact GP with the same kernel on the inputs, perhaps on the logarithm: its mean, median and 90% interval."""
    filled = ~np.isnan(y)
    model = stratagp.ExactGPRegressor(kernel="rational_quadratic", **small)
    predicted = model.fit(X.filter(filled), (np.log(y) if is_logged else y)[filled]).predict_distribution(X)
    mean, quantiles = predicted.mean, predicted.quantile([0.5, 0.05, 0.95])
    return [*np.exp([mean + predicted.std**2 / 2, *quantiles])] if is_logged else [mean, *quantiles]


def run(name: str, folder: Path, records: Records, **small: int) -> None:
    train, whole = (pl.read_csv(folder / f"{name}{part}.csv") for part in (".train", ""))
    X, Y = train[INPUTS[name]], train.drop(*INPUTS[name], "date", strict=False)
    model = stratagp.AutoregressiveGPRegressor(**small).fit(X, Y)
    predicted, scored = model.predict_distribution(X, known=Y), []
    ours = np.array([predicted.mean, *predicted.quantile([0.5, 0.05, 0.95])])
    for index, target in enumerate(Y.columns):
        y, truth = Y[target].to_numpy(), whole[target].to_numpy()
        if (test := np.isnan(y) & ~np.isnan(truth)).any():
            alone = independent(X, y, target in model.logged_ and np.nanmin(y) > 0, **small)
            for method, own in (("autoregressive", ours[..., index]), ("independent", alone)):
                mean, median, lower, upper = (part[test] for part in own)
                scored.append(
                    {
                        "target": target,
                        "method": method,
                        "mae": np.abs(mean - truth[test]).mean(),
                        "mae_of_median": np.abs(median - truth[test]).mean(),
                        "smse": np.mean((mean - truth[test]) ** 2) / np.mean((np.nanmean(y) - truth[test]) ** 2),
                        "coverage_90": np.mean((lower <= truth[test]) & (truth[test] <= upper)),
                        "curves": [
                            [float(f"{cell:.4g}") for cell in part] for part in (truth[test], mean, lower, upper)
                        ],
                    }
                )
    for own in scored:
        records.add(data=name, logged=model.logged_, **own)


def recovered(correlation: float, **small: int) -> float:
    """The correlation of joint samples at 50 new inputs, after a fit to 500 rows with a tenth of the cells empty."""
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (550, 1))
    noise = generator.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], len(x))
    Y = np.hstack([np.sin(2 * x), np.cos(x) + 0.3 * x]) + 0.2 * noise
    Y[generator.random(Y.shape) < 0.1] = np.nan
    samples = (
        stratagp.AutoregressiveGPRegressor(**small).fit(x[:500], Y[:500]).predict_distribution(x[500:]).sample(1000)
    )
    return float(np.mean([np.corrcoef(own.T)[0, 1] for own in samples.transpose(1, 0, 2)]))


def draw(records: Records, path: Path) -> None:
    shown = records.where(method="autoregressive")
    figure = Figure(figsize=(12, 2.6 * -(-len(shown) // 4)), layout="constrained")
    for place, first in enumerate(shown, 1):
        ax, truth = figure.add_subplot(-(-len(shown) // 4), 4, place), np.array(first["curves"][0])
        order = np.argsort(truth) if first["data"] == "jura" else np.arange(len(truth))
        for own in records.where(data=first["data"], target=first["target"]):
            mean, lower, upper = np.array(own["curves"])[1:, order]
            ax.plot(mean, label=own["method"], linewidth=1)
            ax.fill_between(range(len(mean)), lower, upper, alpha=0.15)
        ax.plot(truth[order], "k.", markersize=3, label="truth")
        ax.set(title=f"{first['data']}: {first['target']}", xlabel="test cell")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=85)


def table(records: Records) -> str:
    form = "{mae:.3g}, {mae_of_median:.3g}, {smse:.3f}, {coverage_90:.0%}"
    columns = {name: name for name in ("autoregressive", "independent")}
    return grid(records, "target", columns, lambda runs: form.format(**runs.iloc[0]))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=[*INPUTS], choices=INPUTS)
    arguments = parser.parse_args()
    records, small = start(arguments, "multioutput"), {"max_steps": 2} if arguments.quick else {}
    for name in (name for name in arguments.sets if records.lacks(data=name)):
        run(name, arguments.data, records, **small)
    for correlation in () if arguments.quick else CORRELATIONS:
        if records.lacks(correlation=correlation):
            records.add(data="generated", correlation=correlation, recovered=recovered(correlation))
    draw(records, records.path.with_suffix(".png"))
    print(table(records))
    for own in records.where(data="generated"):
        print(f"A noise correlation of {own['correlation']} came back as {own['recovered']:.2f}.")


if __name__ == "__main__":
    main()
