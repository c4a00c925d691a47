"""The command `stratagp sensitivity`, which estimates Sobol indices and the distribution of a model's output."""

import json
from typing import Annotated, Any

import typer

import stratagp
from stratagp.cli.console import show, show_table
from stratagp.cli.options import Json, Level, ModelFile, Seed, read_assignments, read_number
from stratagp.cli.saved_model import load_estimator
from stratagp.cli.spaces import read_space
from stratagp.cli.spelling import Spelling
from stratagp.common.checks import check_level
from stratagp.common.errors import InputError

Bound = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=RANGE", help="An input that is uniform in `0:1`, `1e-4:1:log`, `1:8:int` or `a,b`."),
]
Normal = Annotated[
    list[str] | None, typer.Option(metavar="NAME=MEAN:STD", help="A normally distributed input. A std of 0 fixes it.")
]


def read_distributions(bounds: list[str], normals: list[str]) -> dict[str, Any]:
    """Parse --bound and --normal into a dict from each input's name to its range, distribution or fixed value."""
    from scipy import stats

    forms = read_space(bounds, (), Spelling())
    for name, form in forms.items():
        if isinstance(form, tuple) and len(form) == 3:
            if not 0 < form[0] < form[1]:
                raise InputError(f"The log-scale bounds of {name!r} must satisfy 0 < low < high.")
            forms[name] = stats.loguniform(*form[:2])
    for name, text in read_assignments(normals, "--normal").items():
        mean, std = (read_number(part, "--normal", "MEAN:STD, each ") for part in text.partition(":")[::2])
        if name in forms or std < 0:
            raise InputError(f"{name!r} needs just one --bound or --normal, and its std cannot be negative.")
        forms[name] = stats.norm(mean, std) if std else mean
    return forms


def sensitivity(
    model: ModelFile,
    bound: Bound = None,
    normal: Normal = None,
    threshold: Annotated[float | None, typer.Option(help="Also give the chance of an output above this.")] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="Which of several targets, or classes.")] = None,
    level: Level = 0.95,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Say how much of the output's variance each input causes: alone (first), and with interactions (total).

    Inputs vary independently. One with no flag varies as it did in training.

    Example: `stratagp sensitivity beam.gp --bound load=0:5 --normal depth=0.3:0.01 --threshold 12`
    """
    check_level("--level", level)
    inputs = read_distributions(bound or [], normal or [])
    found = stratagp.sensitivity(load_estimator(model), inputs, target=target, level=level, random_state=seed)
    output = {"mean": found.mean, "std": found.std} | {f"quantile_{q}": found.quantile(q) for q in (0.05, 0.5, 0.95)}
    output |= {} if threshold is None else {"chance_above": found.chance_above(threshold)}
    output |= {"chance_of_failure": found.chance_of_failure} if found.chance_of_failure else {}
    if as_json:
        parts = {
            kind: {
                name: {"value": float(each), "lower": each.lower, "upper": each.upper} for name, each in part.items()
            }
            for kind, part in {"first": found.first, "total": found.total, "output": output}.items()
        }
        show(json.dumps(parts))
        return
    rows = [
        [name, *(f"{each:.3f} ({each.lower:.3f} to {each.upper:.3f})" for each in (found.first[name], total))]
        for name, total in sorted(found.total.items(), key=lambda item: -item[1])
    ]
    show_table([["input", "first", "total"], *rows])
    show("")
    show_table([(name, repr(estimate)) for name, estimate in output.items()])
