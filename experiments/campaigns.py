"""Transfer from an old campaign, a setting that a batch shares, and k of n ingredients, beside BayBE.

python experiments/campaigns.py FILE [--problems NAME...] [--methods METHOD...]

FILE holds measured reactions, as for reactions.py. Each search has 4 batches of 5. Its score is the best result so
far, averaged over the batches, so that finding a good one early counts.
- transfer: each level of --task in turn is the new campaign, and 60 random runs at the next level are the old one.
- unrelated: the same, with the old results shuffled. "alone" has no old campaign.
- shared: all runs of a batch have one value of --shared.
- k of n: at most 2 of 8 additives, each at one of 5 amounts, with random effects and synergies.
"""

import time
import warnings
from collections.abc import Callable
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import reactions
import records

import stratagp

BATCH, N_BATCHES, N_OLD, N_ADDITIVES = 5, 4, 60, 8
PROBLEMS = ("transfer", "unrelated", "alone", "shared", "k of n")
_AMOUNTS = np.arange(6) / 5
# From the latest runs, with their yields, to the next points.
Suggest = Callable[[pd.DataFrame], pd.DataFrame]


class Problem(NamedTuple):
    pool: pd.DataFrame  # all that can be run, with the yields
    old: pd.DataFrame
    task: str | None = None
    shared: str | None = None
    most_used: int | None = None

    @property
    def inputs(self) -> pd.DataFrame:
        return pd.concat([self.pool, self.old]).drop(columns="yield")


def additives(generator: np.random.Generator) -> pd.DataFrame:
    x = np.zeros((1, N_ADDITIVES))
    for pair, amounts in product(combinations(range(N_ADDITIVES), 2), product(_AMOUNTS, repeat=2)):
        x = np.vstack([x, np.bincount(pair, amounts, N_ADDITIVES)])
    x, best = np.unique(x, axis=0), generator.uniform(0.4, 1, N_ADDITIVES)
    effects, synergies = x / best * np.exp(1 - x / best), np.triu(generator.normal(size=(N_ADDITIVES,) * 2), 1)
    y = effects @ generator.normal(size=N_ADDITIVES) + 0.5 * np.sum(effects @ synergies * effects, axis=1)
    return pd.DataFrame(x, columns=[*"abcdefgh"]).assign(**{"yield": 100 * (y - y.min()) / np.ptp(y)})


def problem_for(name: str, runs: pd.DataFrame, task: str, shared: str, seed: int) -> Problem:
    generator, levels = np.random.default_rng(seed), runs[task].unique()
    if name == "k of n":
        return Problem(pool := additives(generator), pool[:0], most_used=2)
    if name == "shared":
        return Problem(runs, runs[:0], shared=shared)
    new, old = (runs[runs[task] == levels[(seed + step) % len(levels)]] for step in range(2))
    if name == "alone":
        return Problem(new := new.drop(columns=task), new[:0])
    old = old.sample(N_OLD, random_state=seed)
    return Problem(
        new, old.assign(**{"yield": generator.permutation(old["yield"])}) if name == "unrelated" else old, task
    )


def ours(problem: Problem, seed: int) -> Suggest:
    numbers, rules = problem.inputs.select_dtypes("number"), {"same_in_batch": [problem.shared] * bool(problem.shared)}
    space = {name: (c.min(), c.max()) if name in numbers else [*c.unique()] for name, c in problem.inputs.items()}
    if problem.most_used:
        rules = {
            "constraints": [f"count({', '.join(space)}) <= {problem.most_used}"],
            "steps": dict.fromkeys(space, 0.2),
        }
    optimizer = stratagp.Optimizer(space, "maximize", random_state=seed, **rules)
    fixed = problem.task and {problem.task: problem.pool[problem.task].iloc[0]}

    def suggest(new: pd.DataFrame) -> pd.DataFrame:
        optimizer.tell(new.to_dict("records"), new["yield"])
        return pd.DataFrame(optimizer.ask(BATCH, None if problem.most_used else problem.pool[[*space]], fixed=fixed))

    return suggest


def baybe(problem: Problem, seed: int) -> Suggest:
    """With its task parameter, its batch constraint, or the list of all allowed recipes."""
    from baybe import Campaign, active_settings, constraints, parameters, searchspace, targets

    def parameter(name: str, cells: pd.Series) -> parameters.base.DiscreteParameter:
        if name == problem.task:
            return parameters.TaskParameter(name, [*cells.unique()], active_values=[cells.iloc[0]])
        is_number = pd.api.types.is_numeric_dtype(cells)
        kind = parameters.NumericalDiscreteParameter if is_number else parameters.CategoricalParameter
        return kind(name, sorted(cells.unique()))

    active_settings.random_seed, given = seed, [parameter(name, cells) for name, cells in problem.inputs.items()]
    if problem.shared:
        space = searchspace.SearchSpace.from_product(given, [constraints.DiscreteBatchConstraint([problem.shared])])
    else:
        space = searchspace.SearchSpace.from_dataframe(problem.pool.drop(columns="yield"), given)
    campaign = Campaign(space, targets.NumericalTarget("yield").to_objective())

    def suggest(new: pd.DataFrame) -> pd.DataFrame:
        if len(new):
            campaign.add_measurements(new)
        return campaign.recommend(BATCH)

    return suggest


METHODS = {"stratagp": ours, "baybe": baybe}


def search(problem: Problem, suggest: Suggest) -> list[float]:
    latest, best = problem.old, [-np.inf]
    for _ in range(N_BATCHES):
        latest = suggest(latest).round(9).merge(problem.pool.round(9))
        assert len(latest) == BATCH and (not problem.shared or latest[problem.shared].nunique() == 1)
        best.append(max(best[-1], float(latest["yield"].max())))
    return best[1:]


def table(results: records.Records) -> str:
    runs = results.frame().assign(score=lambda frame: frame.best.map(np.mean))
    rows = []
    for name, own in runs.groupby("problem", sort=False):
        scores = own.pivot(index="seed", columns="method", values="score").reindex(columns=[*METHODS])
        scores["lead"] = scores.stratagp - scores.baybe
        cells = [f"{c.mean():.1f} ± {c.sem():.1f}" if c.count() else "" for _, c in scores.items()]
        rows.append([name, str(scores.stratagp.count()), *cells])
    return records.markdown(
        ["problem", "seeds", "stratagp", "BayBE", "lead"], sorted(rows, key=lambda r: PROBLEMS.index(r[0]))
    )


def main() -> None:
    parser = records.parser_for(__doc__, quick=False)
    parser.add_argument("file", type=Path)
    parser.add_argument("--task", default="Solvent_SMILES")
    parser.add_argument("--shared", default="Temp_C")
    parser.add_argument("--problems", nargs="+", default=PROBLEMS, choices=PROBLEMS)
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 40), metavar=("FIRST", "END"))
    arguments = parser.parse_args()
    results, runs = records.start(arguments, "campaigns"), reactions.read(arguments.file)
    warnings.simplefilter("ignore")
    for seed, name, method in product(range(*arguments.seeds), arguments.problems, arguments.methods):
        if results.lacks(**(key := {"problem": name, "method": method, "seed": seed})):
            problem, began = problem_for(name, runs, arguments.task, arguments.shared, seed), time.process_time()
            best, packages = search(problem, METHODS[method](problem, seed)), (method,)
            results.add(packages, **key, best=best, cpu_seconds=time.process_time() - began)
    print(table(results))


if __name__ == "__main__":
    main()
