"""Active learning with `most_informative` and the default estimators, beside random choice.

    python experiments/active.py

A third of the rows is the test set, and the rest is the pool. Both methods start from the same 30 random rows.
"""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from records import Records, markdown, parser_for, start
from sklearn.datasets import load_digits

import stratagp

SETS = {"mountain car": "RMSE", "digits": "error rate"}
COUNTS = {"active": range(30, 181, 30), "random": (90, 180, 300)}


def run(name: str, method: str, seed: int, quick: bool) -> dict:
    X, y = load_digits(return_X_y=True) if name == "digits" else stratagp.datasets.mountain_car()
    test, pool = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 3])
    small = {"n_inducing": 8, "n_layers": 1, "max_steps": 20} if quick else {}
    model = (stratagp.DeepGPClassifier if name == "digits" else stratagp.DeepGPRegressor)(random_state=seed, **small)
    labelled, errors, counts = pool[:30], [], [30, 45] if quick else list(COUNTS[method])
    for count in counts:
        if method == "random":
            labelled = pool[:count]
        elif count > len(labelled):
            rest = np.setdiff1d(pool, labelled)
            labelled = np.r_[labelled, rest[stratagp.most_informative(model, X[rest], count - len(labelled), seed)]]
        predicted = model.fit(X[labelled], y[labelled]).predict(X[test])
        error = np.mean(predicted != y[test]) if name == "digits" else np.sqrt(np.mean((predicted - y[test]) ** 2))
        errors.append(round(float(error), 4))
    return {"labels": counts, "errors": errors}


def curve(records: Records, name: str, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts of labels, and the mean error over the seeds with its standard error."""
    runs = records.where(data=name, method=method)
    errors = np.array([own["errors"] for own in runs])
    return np.array(runs[0]["labels"]), errors.mean(axis=0), errors.std(axis=0) / np.sqrt(max(len(runs) - 1, 1))


def draw(records: Records, names: list[str], path: Path) -> None:
    figure = Figure(figsize=(4.2 * len(names), 3.4), layout="constrained")
    for ax, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for method in COUNTS:
            ax.errorbar(*curve(records, name, method), fmt=".-", label=method)
        ax.axhline(curve(records, name, "random")[1][-1], color="grey", linestyle=":")
        ax.set(title=name, xlabel="labels", ylabel=f"test {SETS[name]} (± 1 s.e.)", yscale="log")
        ax.legend(frameon=False)
    figure.savefig(path, dpi=90)


def table(records: Records) -> str:
    rows = []
    for name in (name for name in SETS if records.where(data=name)):
        (labels, active, spread), (_, random, random_spread) = (curve(records, name, method) for method in COUNTS)
        enough = str(labels[np.argmax(active <= random[-1])]) if np.any(active <= random[-1]) else "not reached"
        rows.append(
            [
                f"{name}, {SETS[name]}",
                f"{random[-1]:.3f} ± {random_spread[-1]:.3f}",
                f"{active[-1]:.3f} ± {spread[-1]:.3f}",
                enough,
            ]
        )
    return markdown(["", "random, 300 labels", "active, 180 labels", "labels with which active is as good"], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="+", default=[*SETS], choices=SETS)
    arguments = parser.parse_args()
    records = start(arguments, "active")
    stratagp.use_cache()
    warnings.simplefilter("ignore", UserWarning)
    for name in arguments.sets:
        for seed in range(1 if arguments.quick else 5):
            for method in (method for method in COUNTS if records.lacks(data=name, method=method, seed=seed)):
                records.add(data=name, method=method, seed=seed, **run(name, method, seed, arguments.quick))
    draw(records, arguments.sets, records.path.with_suffix(".png"))
    print(table(records))


if __name__ == "__main__":
    main()
