"""The default on the regressions of a folder of tables, with mistyped targets, and cut to a few rows.

python experiments/robustness.py FOLDER [--tables NAME...] [--methods METHOD...]

The tables, the first split and the loss are those of tables.py, whose records give the loss of the clean fits.
"""

import warnings
from functools import partial

import numpy as np
import records
import tables
from boosting import catboost_quantiles

_MISTYPED_SHARE, _FACTOR = 0.02, 10
_SIZES, _N_CUTS = (10, 20, 50), 3
_METHODS = {"default": tables.deep_gp, "catboost": partial(catboost_quantiles, levels=tables.LEVELS, is_robust=True)}


def mistyped(y: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).permutation(len(y)) < round(_MISTYPED_SHARE * len(y)), _FACTOR * y, y)


def table(results: records.Records) -> str:
    runs, clean = results.frame(), records.Records(records.RESULTS / "tables.jsonl").frame(fold=0)
    clean, lines = clean.set_index(["method", "table"]).loss, []
    for method, own in runs[runs.case == "mistyped"].groupby("method"):
        losses = own.set_index("table").loss
        ratios, beside = (losses / clean[name][losses.index] for name in (method, "catboost"))
        means = (np.exp(np.log(each).mean()) for each in (ratios, beside))
        lines.append(
            [
                f"Mistyped targets, {method}",
                "The loss is {:.3f} of its clean fit's, and {:.3f} of clean CatBoost's.".format(*means)
                + f" The worst is {ratios.idxmax()}, at {ratios.max():.2f}.",
            ]
        )
    for size, own in runs[runs.case == "cut"].groupby("rows"):
        shares = own.groupby("table").cover.mean()
        lines.append(
            [
                f"{size:.0f} rows",
                f"The 90% interval covers {shares.mean():.1%}, and {shares.min():.0%} to {shares.max():.0%} by table.",
            ]
        )
    return records.markdown(["case", "result"], lines)


def main() -> None:
    arguments = tables.arguments_for(__doc__, _METHODS)
    results = records.start(arguments, "robustness")
    warnings.simplefilter("ignore", UserWarning)
    for name, splits in tables.in_folder(arguments.folder, arguments.tables):
        X, y, *test = next(splits)
        for method in arguments.methods if y.dtype.kind != "U" else ():
            key = {"table": name, "method": method}
            if results.lacks(**key, case="mistyped"):
                results.add(**key, case="mistyped", **tables.score(_METHODS[method], X, mistyped(y), *test))
            for size in _SIZES if method == "default" else ():
                for cut in range(_N_CUTS):
                    rows = np.random.default_rng(cut).permutation(len(y))[:size]
                    if results.lacks(**key, case="cut", rows=size, cut=cut):
                        results.add(
                            **key, case="cut", cut=cut, **tables.score(tables.deep_gp, X.iloc[rows], y[rows], *test)
                        )
    print(table(results))


if __name__ == "__main__":
    main()
