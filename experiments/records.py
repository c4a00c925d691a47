"""Raw results as JSON Lines: one record per run, so that an experiment resumes where it stopped."""

import argparse
import json
import subprocess
import warnings
from collections.abc import Callable, Collection, Iterator
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

import stratagp

RESULTS = Path(__file__).parent / "results"


@cache
def source_commit() -> str:
    """The last commit that changed the stratagp in use, with a plus if it has been edited since."""

    def git(*arguments: str) -> str:
        folder = Path(stratagp.__file__).parent
        return subprocess.run(["git", *arguments, "."], cwd=folder, capture_output=True, text=True).stdout.strip()

    return (git("log", "-1", "--format=%h") or "unknown") + "+" * bool(git("status", "--porcelain"))


def _matches(record: dict[str, Any], key: dict[str, Any]) -> bool:
    return all(record.get(name) == key[name] for name in key)


class Records:
    """The finished runs of one experiment. Several processes may add to the same file."""

    def __init__(self, path: Path) -> None:
        self.path, self._stale = path, list[dict[str, Any]]()

    def where(self, **key: Any) -> list[dict[str, Any]]:
        records = map(json.loads, self.path.read_text().splitlines() if self.path.exists() else [])
        return [record for record in records if _matches(record, key)]

    def frame(self, **key: Any) -> pd.DataFrame:
        return pd.DataFrame(self.where(**key))

    def lacks(self, **key: Any) -> bool:
        """Whether the run is still to be made at this commit. Its new record will replace any older ones."""
        if self.where(**key, commit=source_commit()):
            return False
        self._stale.append(key)
        return True

    def add(self, packages: tuple[str, ...] = ("stratagp", "jax"), **record: Any) -> None:
        record = {name: float(f"{v:.6g}") if isinstance(v, float) else v for name, v in record.items()}
        record |= {"commit": source_commit(), "versions": {name: version(name) for name in packages}}
        keys = [key for key in self._stale if _matches(record, key)]
        with FileLock(self.path.with_suffix(".lock")):
            replaced = [old for key in keys for old in self.where(**key) if old.get("commit") != record["commit"]]
            lines = [json.dumps(old) + "\n" for old in [*self.where(), record] if old not in replaced]
            (partial := self.path.with_suffix(".partial")).write_text("".join(lines))
            partial.replace(self.path)


def parser_for(description: str, quick: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for results and figures")
    parser.add_argument("--cpus", type=int, help="default: all")
    if quick:
        parser.add_argument("--quick", action="store_true", help="only check that it runs")
    return parser


def comparison_parser(description: str, problems: Collection[str], methods: Collection[str]) -> argparse.ArgumentParser:
    parser = parser_for(description, quick=False)
    parser.add_argument("--problems", nargs="+", default=list(problems), choices=list(problems))
    parser.add_argument("--methods", nargs="*", default=list(methods), choices=list(methods))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    return parser


def lacking_runs(results: Records, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """The key of each run of a comparison that is still to be made. The peers' warnings are silenced."""
    warnings.simplefilter("ignore")
    for seed, problem, method in product(arguments.seeds, arguments.problems, arguments.methods):
        if results.lacks(**(key := {"problem": problem, "method": method, "seed": seed})):
            yield key


def start(arguments: argparse.Namespace, name: str) -> Records:
    """Take the cores, and open the experiment's results."""
    stratagp.use_cpus(arguments.cpus)
    arguments.out.mkdir(parents=True, exist_ok=True)
    return Records(arguments.out / f"{name}{'_quick' * getattr(arguments, 'quick', False)}.jsonl")


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def listing(runs: list[dict[str, Any]], columns: dict[str, str]) -> str:
    """A row for each run. `columns` has each heading's format, such as "{rmse:.2f}"."""
    return markdown([*columns], [[form.format(**run) for form in columns.values()] for run in runs])


def grid(records: Records, rows: str, columns: dict[str, str], cell: Callable[[pd.DataFrame], str]) -> str:
    """A row for each value of the field `rows`, and a column for each method, under its heading in `columns`."""
    lines = [
        [name, *(cell(own) if len(own := runs[runs.method == method]) else "" for method in columns)]
        for name, runs in records.frame().dropna(subset="method").groupby(rows, sort=False)
    ]
    return markdown([rows, *columns.values()], lines)
