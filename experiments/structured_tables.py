"""The default on generated tables with idle columns, spectra, wrong labels, groups, hidden sources and small updates.

python experiments/structured_tables.py [--cases CASE...] [--seeds SEED...] [--sizes small large]

Each case prints the mean and the range of its measures over the seeds. The tests hold the same cases to their bounds.
"""

import awkward_data
import numpy as np
import records
from awkward_data import Measures, rmse, run_cases
from scipy.special import expit
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import log_loss

from stratagp import DeepGPClassifier, DeepGPRegressor

N_NEW = 500


def coverage(model: DeepGPRegressor, X: np.ndarray, y: np.ndarray) -> float:
    low, high = model.predict_distribution(X).interval(0.9)
    return float(np.mean((low < y) & (y < high)))


def idle_columns(generator: np.random.Generator, n: int) -> Measures:
    """Three of 40 columns matter. The others are moved from just beyond their range to far beyond it."""
    X = generator.normal(size=(n + N_NEW, 40))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + (X[:, 2] > 0) + 0.1 * generator.normal(size=len(X))
    model, is_moved = DeepGPRegressor().fit(X[:n], y[:n]), np.arange(40) == 3 + np.arange(N_NEW)[:, None] % 37
    near, far = (model.predict(np.where(is_moved, value, X[n:])) for value in (5, 500))
    return {
        "RMSE": rmse(model.predict(X[n:]), y[n:]),
        "coverage": coverage(model, X[n:], y[n:]),
        "share of predictions that move": np.mean(np.abs(far - near) > 1e-9),
    }


def spectra(generator: np.random.Generator, n: int) -> Measures:
    """The target follows the weakest of seven peaks in 600 bands, on a baseline that shifts and tilts."""
    bands, amounts = np.linspace(0, 1, 600), generator.normal(size=(n + N_NEW, 9))
    peaks = np.exp(-0.5 * ((bands - generator.random((7, 1))) / generator.uniform(0.02, 0.1, (7, 1))) ** 2)
    X = amounts * [0.03, 0.3, 0.3, 0.2, 0.2, 0.1, 0.1, 1, 0.5] @ np.vstack([peaks, np.ones(600), bands])
    X, y = X + 0.005 * generator.normal(size=X.shape), amounts[:, 0] + 0.7 * generator.normal(size=len(X))
    # Partial least squares gets the number of components that is best on the new rows.
    best = min(rmse(PLSRegression(count).fit(X[:n], y[:n]).predict(X[n:]), y[n:]) for count in range(2, 12))
    return {"RMSE over partial least squares'": rmse(DeepGPRegressor().fit(X[:n], y[:n]).predict(X[n:]), y[n:]) / best}


def fingerprints(generator: np.random.Generator, n: int) -> Measures:
    """Molecules of 12 families have 300 yes-or-no features. The target levels off, and spans three decades."""
    families = generator.random((12, 300)) < 0.2
    X = 1.0 * (families[generator.integers(12, size=n + N_NEW)] ^ (generator.random((n + N_NEW, 300)) < 0.03))
    score = X[:, :40] @ generator.normal(size=40)
    y = 50 * expit(1.5 * (score - score.mean()) / score.std() + generator.normal(size=len(X)) - 2)
    model, forest = DeepGPRegressor().fit(X[:n], y[:n]), RandomForestRegressor(random_state=0).fit(X[:n], y[:n])
    gain = model.score(X[n:], y[n:]) - forest.score(X[n:], y[n:])
    return {"R² less a forest's": gain, "coverage": coverage(model, X[n:], y[n:])}


def flipped_labels(generator: np.random.Generator, n: int) -> Measures:
    """Half of the rows lie inside a circle, and 15% of the training labels are wrong."""
    X = generator.uniform(-1, 1, (n + 4 * N_NEW, 2))
    is_inside = np.sum(X**2, axis=1) < 2 / np.pi
    model = DeepGPClassifier().fit(X[:n], is_inside[:n] ^ (generator.random(n) < 0.15))
    return {"accuracy on clean labels": model.score(X[n:], is_inside[n:])}


def random_slopes(generator: np.random.Generator, n: int) -> Measures:
    """Each group of six visits has an offset and a slope of its own, so the groups agree best at the first visit."""
    groups, visit = np.divmod(np.arange(n + 1200), 6)
    X, (offsets, slopes) = np.c_[visit, generator.normal(size=len(visit))], generator.normal(size=(2, len(visit)))
    y = X @ [0.5, 1] + 0.5 * offsets[groups] + 0.4 * slopes[groups] * visit + 0.3 * generator.normal(size=len(X))
    model = DeepGPRegressor().fit(X[:n], y[:n], groups=groups[:n])
    low, high = model.predict_distribution(X[n::6]).interval(0.9)
    excess = np.mean(high - low) / (2 * 1.645 * np.hypot(0.5, 0.3))
    return {"width at the first visit, over the true one": excess, "coverage": coverage(model, X[n:], y[n:])}


def mixed_sites(generator: np.random.Generator, n: int) -> Measures:
    """Four columns describe one of 25 sites in training. New rows take each of them from another site."""
    sites, chosen = generator.normal(size=(25, 4)), generator.integers(25, size=(n + N_NEW, 4))
    chosen[:n] = chosen[:n, :1]
    X = np.c_[sites[chosen, np.arange(4)], generator.normal(size=len(chosen))]
    y = np.sin(X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.5 * X[:, 3] + X[:, 4] + 0.1 * generator.normal(size=len(X))
    model, with_rows = (DeepGPRegressor(keep_rows=keeps).fit(X[:n], y[:n]) for keeps in (False, True))
    std, exact = (each.predict(X[n:], return_std=True)[1] for each in (model, with_rows))
    distances = np.linalg.norm(X[n:, None, :4] - sites, axis=2).min(axis=1)
    is_far = distances > np.median(distances)
    return {
        "std over that with keep_rows": np.mean(std / exact),
        "far rows' std over near rows'": std[is_far].mean() / std[~is_far].mean(),
        "coverage": coverage(model, X[n:], y[n:]),
    }


def hidden_sources(generator: np.random.Generator, n: int) -> Measures:
    """Sets of six rows share an offset and six inputs, of which 30% are empty. No column names them."""
    source = np.arange(n + 2 * N_NEW) // 6 + (np.arange(n + 2 * N_NEW) >= n)
    shared, own = generator.normal(size=(source.max() + 1, 7)), generator.normal(size=(len(source), 3))
    logs = (1.3 * shared[:, 0] + np.sin(2 * shared[:, 1]) + 1.2 * shared[:, 6])[source] + own @ [0.5, 0, 0.3]
    X = np.c_[np.where(generator.random(shared.shape) < 0.3, np.nan, shared)[source, :6], own[:, :2]]
    model, y = DeepGPRegressor().fit(X[:n], np.exp(logs[:n])), np.exp(logs[n:])
    # The forest gets the normal errors that suit the new rows best.
    forest = RandomForestRegressor(min_samples_leaf=3, random_state=0).fit(X[:n], logs[:n])
    of_forest = -0.5 - np.log(np.sqrt(2 * np.pi) * rmse(forest.predict(X[n:]), logs[n:])) - logs[n:].mean()
    gain = model.predict_distribution(X[n:]).log_prob(y).mean() - of_forest
    return {"coverage": coverage(model, X[n:], y), "log-likelihood less a forest's": gain}


def small_updates(generator: np.random.Generator, n: int) -> Measures:
    """A classifier that keeps no rows is updated eight times, with four rows each."""
    X = generator.normal(size=(n + 32 + 4 * N_NEW, 5))
    y = generator.random(len(X)) < expit(1.5 * X[:, 0] - X[:, 1])
    model = DeepGPClassifier(memory=0).fit(X[:n], y[:n])
    before = log_loss(y[n + 32 :], model.predict_proba(X[n + 32 :]))
    for start in range(n, n + 32, 4):
        model.partial_fit(X[start : start + 4], y[start : start + 4])
    return {"change in the log loss": log_loss(y[n + 32 :], model.predict_proba(X[n + 32 :])) - before}


CASES = {
    "idle columns": (idle_columns, 100, 300),
    "spectra": (spectra, 40, 100),
    "fingerprints": (fingerprints, 110, 220),
    "flipped labels": (flipped_labels, 200, 500),
    "random slopes": (random_slopes, 240, 480),
    "mixed sites": (mixed_sites, 100, 300),
    "hidden sources": (hidden_sources, 180, 342),
    "small updates": (small_updates, 60, 120),
}


def table(results: records.Records) -> str:
    return awkward_data.table(results, CASES)


if __name__ == "__main__":
    run_cases("structured_tables", CASES, __doc__)
