"""The best yield that a search finds in a table of measured reactions, in batches of 5, beside BayBE.

python experiments/reactions.py FILE [--methods METHOD...]

The last column is the yield. A column with more than 50 different values, such as a row's number, is no input.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import records
from matplotlib.figure import Figure

import stratagp

BATCH, N_RUNS, SHOWN = 5, 50, (10, 20, 30, 50)
# From the runs so far, with their yields, to the labels of the next rows.
Suggest = Callable[[pd.DataFrame], list[int]]


def ours(pool: pd.DataFrame, seed: int) -> Suggest:
    numbers = pool.select_dtypes("number")
    space = {name: (cells.min(), cells.max()) if name in numbers else [*cells.unique()] for name, cells in pool.items()}
    optimizer, candidates = stratagp.Optimizer(space, "maximize", random_state=seed), pool.reset_index()

    def suggest(new: pd.DataFrame) -> list[int]:
        optimizer.tell(new.to_dict("records"), new["yield"])
        return [point["index"] for point in optimizer.ask(BATCH, candidates)]

    return suggest


def baybe(pool: pd.DataFrame, seed: int) -> Suggest:
    """With its defaults, and the same information: categories with no descriptors."""
    from baybe import Campaign, active_settings
    from baybe.searchspace import SearchSpace, SubspaceDiscrete
    from baybe.targets import NumericalTarget

    active_settings.random_seed = seed
    campaign = Campaign(SearchSpace(SubspaceDiscrete.from_dataframe(pool)), NumericalTarget("yield").to_objective())

    def suggest(new: pd.DataFrame) -> list[int]:
        if len(new):
            campaign.add_measurements(new)
        return campaign.recommend(BATCH).merge(pool.reset_index(), on=list(pool))["index"].tolist()

    return suggest


def at_random(pool: pd.DataFrame, seed: int) -> Suggest:
    batches = iter(np.random.default_rng(seed).permutation(pool.index)[:N_RUNS].reshape(-1, BATCH))
    return lambda new: next(batches).tolist()


METHODS = {"stratagp": ours, "baybe": baybe, "random": at_random}


def search(runs: pd.DataFrame, method: Callable[[pd.DataFrame, int], Suggest], seed: int) -> list[float]:
    """The best yield after each batch."""
    suggest, rows, best = method(runs.drop(columns="yield"), seed), [], [-np.inf]
    for _ in range(N_RUNS // BATCH):
        rows = suggest(runs.loc[rows])
        best.append(max(best[-1], float(runs["yield"][rows].max())))
    return best[1:]


def read(path: Path) -> pd.DataFrame:
    runs = pd.read_csv(path)
    inputs = [name for name in runs.columns[:-1] if runs[name].nunique() <= 50]
    return runs.groupby(inputs)[runs.columns[-1]].mean().rename("yield").reset_index()


def curves(results: records.Records, name: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each method, the best yield of each seed after each number of runs."""
    for method, label in zip(METHODS, ("stratagp", "BayBE", "random"), strict=True):
        if runs := results.where(table=name, method=method):
            yield label, pd.DataFrame([run["best"] for run in runs], columns=range(BATCH, N_RUNS + 1, BATCH))


def draw(results: records.Records, name: str) -> None:
    ax = (figure := Figure(figsize=(5, 3.3), layout="constrained")).subplots()
    for label, best in curves(results, name):
        ax.errorbar(best.columns, best.mean(), best.sem(), label=label)
    ax.set(xlabel="runs", ylabel="mean best yield")
    ax.legend(frameon=False)
    figure.savefig(results.path.with_suffix(".png"), dpi=90)


def table(results: records.Records, name: str = "direct_arylation") -> str:
    rows = [
        [label, str(len(best)), *(f"{best[count].mean():.1f} ± {best[count].sem():.1f}" for count in SHOWN)]
        for label, best in curves(results, name)
    ]
    return records.markdown(["method", "seeds", *(f"{count} runs" for count in SHOWN)], rows)


def main() -> None:
    parser = records.parser_for(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--seeds", type=int, default=50)
    arguments = parser.parse_args()
    results = records.start(arguments, "reactions")
    runs = read(arguments.file)
    name = arguments.file.name.split(".")[0]
    warnings.simplefilter("ignore")
    for seed in range(1 if arguments.quick else arguments.seeds):
        for method in (method for method in arguments.methods if results.lacks(table=name, method=method, seed=seed)):
            began = time.process_time()
            best = search(runs, METHODS[method], seed)
            packages = ("baybe", "botorch") if method == "baybe" else ("stratagp", "jax")
            results.add(
                packages, table=name, method=method, seed=seed, best=best, cpu_seconds=time.process_time() - began
            )
    draw(results, name)
    print(table(results, name))


if __name__ == "__main__":
    main()
