"""The default's error bars on generated targets whose noise is not one normal distribution.

    python experiments/defaults_shapes.py

Each problem is fitted at two sizes, and scored on new rows against the distribution that made them.
"""

import warnings
from collections.abc import Callable

import numpy as np
from records import Records, markdown, parser_for, start
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import stratagp

Scores = dict[str, float]
N_NEW = 1000


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def coverage(predicted: stratagp.models.PredictiveDistribution, y: np.ndarray) -> np.ndarray:
    """Return the share of each target's values in the 90% interval."""
    lower, upper = predicted.interval(0.9)
    return np.mean((lower <= y) & (y <= upper), axis=0)


def exponential_delay(generator: np.random.Generator, n_rows: int) -> Scores:
    """Return the shares of new rows below three quantiles, when the noise is skewed."""
    x = generator.uniform(-2, 2, (n_rows + N_NEW, 2))
    y = 20 + 2 * np.sin(2 * x[:, 0]) + 2 * x[:, 1] + generator.exponential(size=len(x))
    predicted = stratagp.DeepGPRegressor().fit(x[:n_rows], y[:n_rows]).predict_distribution(x[n_rows:])
    return {f"below {level:.0%}": np.mean(y[n_rows:] < predicted.quantile(level)) for level in (0.05, 0.5, 0.95)}


def _scores_of_modes(generator: np.random.Generator, x: np.ndarray, modes: np.ndarray, chances: np.ndarray) -> Scores:
    """Fit a target that takes one of its row's `modes` by chance, with noise of 0.15."""
    n_rows, taken = len(x) - N_NEW, np.sum(generator.random((len(x), 1)) > np.cumsum(chances, axis=-1), axis=1)
    y = modes[np.arange(len(x)), taken] + 0.15 * generator.normal(size=len(x))
    with warnings.catch_warnings(record=True, action="always", category=stratagp.FitWarning) as caught:
        predicted = stratagp.DeepGPRegressor().fit(x[:n_rows], y[:n_rows]).predict_distribution(x[n_rows:])
    truth = np.log(np.sum(chances * stats.norm.pdf(y[:, None], modes, 0.15), axis=1))[n_rows:]
    return {
        "samples near a mode": np.mean(np.abs(predicted.sample(20)[..., None] - modes[n_rows:]).min(axis=2) < 0.45),
        "log density lost": np.mean(truth - predicted.log_prob(y[n_rows:])),
        "coverage": coverage(predicted, y[n_rows:]),
        "warnings": len(caught),
    }


def three_modes(generator: np.random.Generator, n_rows: int) -> Scores:
    """Score three modes that fan out around a constant mean."""
    x = generator.uniform(-2, 2, (n_rows + N_NEW, 2))
    return _scores_of_modes(generator, x, np.outer(2 + np.sin(1.5 * x[:, 0]), [-1, 0, 1]), np.full(3, 1 / 3))


def two_modes(generator: np.random.Generator, n_rows: int) -> Scores:
    """Score two modes whose middle, distance and chances all change with the inputs."""
    x = generator.uniform(-2, 2, (n_rows + N_NEW, 3))
    modes = (np.sin(2 * x[:, 0]) + 0.5 * x[:, 1])[:, None] + np.outer(1 + 0.2 * x[:, 2], [-1, 1])
    return _scores_of_modes(generator, x, modes, expit(np.outer(0.5 * x[:, 1] - 0.8, [-1, 1])))


def correlated_noises(generator: np.random.Generator, n_rows: int) -> Scores:
    """Score the chance that one target is above 10 and the other below, when their noises correlate by 0.9."""
    x, noise = generator.normal(size=(n_rows + N_NEW, 3)), stats.multivariate_normal(cov=[[1, 0.9], [0.9, 1]])
    means = 10 + x[:, :1] + 0.5 * x[:, 1:]
    y, new = means + noise.rvs(len(x), generator), slice(n_rows, n_rows + 300)
    predicted = stratagp.DeepGPRegressor().fit(x[:n_rows], y[:n_rows]).predict_distribution(x[new])
    truth = stats.norm.cdf(10 - means[new, 1]) - noise.cdf(10 - means[new])
    return {
        "RMS error of the chance": rms(predicted.chance_between([10, -np.inf], [np.inf, 10]) - truth),
        "correlation of samples": np.corrcoef((predicted.sample(20) - predicted.mean).reshape(-1, 2).T)[0, 1],
        "log density lost": np.mean(noise.logpdf((y - means)[new]) - predicted.log_prob(y[new])),
    }


def mostly_zero(generator: np.random.Generator, n_rows: int) -> Scores:
    """Compare with a hurdle model of the true form, on a target that is zero in three rows of four."""
    x = generator.normal(size=(n_rows + N_NEW, 3))
    chance, log_median = expit(2 * x[:, 0] - 2), 3 + 0.7 * x[:, 1]
    y = (generator.random(len(x)) < chance) * generator.lognormal(log_median, 0.5)
    (x, x_new), (y, y_new), truth = np.split(x, [n_rows]), np.split(y, [n_rows]), chance * np.exp(log_median + 0.125)
    predicted = stratagp.DeepGPRegressor().fit(x, y).predict_distribution(x_new)
    logs = LinearRegression().fit(x[y > 0], np.log(y[y > 0]))
    amounts = np.exp(logs.predict(x_new)) * np.mean(y[y > 0] / np.exp(logs.predict(x[y > 0])))
    hurdle = LogisticRegression().fit(x, y > 0).predict_proba(x_new)[:, 1] * amounts
    return {
        "RMSE over the hurdle model's": rms(predicted.mean - truth[n_rows:]) / rms(hurdle - truth[n_rows:]),
        "RMS error of the chance of zero": rms(1 - predicted.cdf(0) - chance[n_rows:]),
        # A zero takes a random place among the ties.
        "coverage": np.mean(np.abs(predicted.cdf(y_new) * np.where(y_new, 1, generator.random(N_NEW)) - 0.5) < 0.45),
    }


def rating(generator: np.random.Generator, n_rows: int) -> Scores:
    """Score a target from 1 to 5, which is a smooth function with noise, rounded."""
    x = generator.uniform(-2, 2, (n_rows + N_NEW, 2))
    f = 3 + np.sin(2 * x[:, 0]) + 0.5 * x[:, 1]
    y, new = np.clip(np.rint(f + 0.3 * generator.normal(size=len(x))), 1, 5), slice(n_rows, None)
    predicted = stratagp.DeepGPRegressor().fit(x[:n_rows], y[:n_rows]).predict_distribution(x[new])
    truth = stats.norm.cdf(np.arange(1.5, 5), f[new, None], 0.3)
    best_crps = np.sum((truth - (y[new, None] <= np.arange(1, 5))) ** 2, axis=1).mean()
    # Each value takes a random place among its ties.
    levels = generator.uniform(predicted.cdf(y[new] - 1), predicted.cdf(y[new]))
    shares = {f"below {level:.0%}": np.mean(levels < level) for level in (0.05, 0.25, 0.75, 0.95)}
    return {"CRPS over the truth's": predicted.crps(y[new]).mean() / best_crps} | shares


def wide_chain(generator: np.random.Generator, n_rows: int) -> Scores:
    """Score the autoregressive model on 127 columns, and three targets of which two are often empty."""
    factors = generator.normal(size=(n_rows + 300, 8))
    x = factors @ generator.normal(size=(8, 127)) / 3 + generator.normal(size=(len(factors), 127))
    first = factors[:, 0] + 0.8 * generator.normal(size=len(x))
    y = np.c_[first, 0.7 * first, factors[:, 1] - 0.3 * first] + generator.normal(size=(len(x), 3)) * [0, 0.4, 0.8]
    seen = np.where(generator.random((n_rows, 3)) < [0, 0.6, 0.3], np.nan, y[:n_rows])
    model, (x, y) = stratagp.AutoregressiveGPRegressor().fit(x[:n_rows], seen), (x[n_rows:], y[n_rows:])
    given_first = model.predict_distribution(x, known=y * [1, np.nan, np.nan])
    line = np.polyval(np.polyfit(*seen[~np.isnan(seen[:, 1]), :2].T, 1), y[:, 0])
    covered = np.r_[coverage(model.predict_distribution(x), y), coverage(given_first, y)[1:]]
    return {
        "least coverage": covered.min(),
        "most coverage": covered.max(),
        "RMSE over a line's": rms(given_first.mean[:, 1] - y[:, 1]) / rms(line - y[:, 1]),
    }


# With the two numbers of rows for each.
PROBLEMS: dict[Callable[[np.random.Generator, int], Scores], tuple[int, int]] = {
    exponential_delay: (300, 1000),
    two_modes: (200, 600),
    three_modes: (200, 600),
    correlated_noises: (150, 500),
    mostly_zero: (200, 600),
    rating: (200, 600),
    wide_chain: (110, 220),
}


def table(records: Records) -> str:
    """Return a row for each problem and score, with the mean and the range over the seeds at each size."""
    rows = []
    for problem, runs in records.frame().groupby("problem", sort=False):
        for score in runs.scores.iloc[0]:
            by_size = [(size, own.scores.str[score]) for size, own in runs.groupby("rows")]
            cells = [f"{own.mean():.2f} ({own.min():.2f} to {own.max():.2f}) at {size}" for size, own in by_size]
            rows.append([str(problem).replace("_", " "), score, *cells])
    return markdown(["problem", "score", "fewer rows", "more rows"], rows)


def main() -> None:
    parser, names = parser_for(__doc__, quick=False), [problem.__name__ for problem in PROBLEMS]
    parser.add_argument("--problems", nargs="+", default=names, choices=names)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments = parser.parse_args()
    records = start(arguments, "defaults_shapes")
    for problem in (problem for problem in PROBLEMS if problem.__name__ in arguments.problems):
        for key in ({"seed": seed, "rows": rows} for seed in arguments.seeds for rows in PROBLEMS[problem]):
            if records.lacks(problem=problem.__name__, **key):
                scores = problem(np.random.default_rng(key["seed"]), key["rows"])
                records.add(
                    problem=problem.__name__, **key, scores={name: round(float(scores[name]), 4) for name in scores}
                )
    print(table(records))


if __name__ == "__main__":
    main()
