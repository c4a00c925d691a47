"""Raw results as JSON Lines: one record per run, so that an experiment resumes where it stopped."""

import argparse
import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import stratagp

RESULTS = Path(__file__).parent / "results"
_WHOLE_LINE = re.compile(r'"versions": \{[^{}]*\}\}\n')


class Records:
    """The finished runs of one experiment. Several processes may append to the same file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def where(self, **key: Any) -> list[dict[str, Any]]:
        lines = self.path.read_text().splitlines(keepends=True) if self.path.exists() else []
        # A run killed in mid-write leaves a line with no end, and is simply run again.
        records = [json.loads(line) for line in lines if _WHOLE_LINE.search(line)]
        return [record for record in records if all(record.get(name) == key[name] for name in key)]

    def add(self, packages: tuple[str, ...] = ("stratagp", "jax"), **record: Any) -> None:
        rounded = {name: float(f"{v:.6g}") if isinstance(v, float) else v for name, v in record.items()}
        line = json.dumps({**rounded, "versions": {name: version(name) for name in packages}})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        torn = self.path.exists() and self.path.read_text()[-1:] not in ("", "\n")
        with self.path.open("a") as file:
            file.write("\n" * torn + line + "\n")


def parser_for(description: str, quick: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for results and figures")
    parser.add_argument("--cpus", type=int, help="default: all")
    if quick:
        parser.add_argument("--quick", action="store_true", help="only check that it runs")
    return parser


def start(arguments: argparse.Namespace, name: str) -> Records:
    """Take the cores, and open the experiment's results."""
    stratagp.use_cpus(arguments.cpus)
    arguments.out.mkdir(parents=True, exist_ok=True)
    return Records(arguments.out / f"{name}{'_quick' * getattr(arguments, 'quick', False)}.jsonl")


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])
