"""The reference is built from docs/public_names.py, which must list exactly what the packages export."""

import inspect
import pkgutil
import runpy
from pathlib import Path

import pytest

import stratagp

LISTS = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "public_names.py"))
LISTED = {name: members for section in LISTS["SECTIONS"].values() for name, members in section.items()}


def test_the_reference_lists_every_exported_name_and_no_other():
    # A lazy package's `__all__` is read from its `__init__.pyi`.
    packages = [name for name in dir(stratagp) if inspect.ismodule(getattr(stratagp, name))]
    exported = {f"{package}.{name}" for package in packages for name in getattr(stratagp, package).__all__}
    assert stratagp.training.Checkpoint is stratagp.Checkpoint  # It is listed once, under the shorter name.
    assert {*LISTED, *LISTS["TYPE_ALIASES"]} == exported.union(stratagp.__all__) - {"training.Checkpoint"}


def test_the_reference_has_every_estimator_that_load_can_return():
    from stratagp import estimators

    assert set(estimators.__all__) <= {name.rpartition(".")[2] for name in LISTED | LISTS["RESULTS"]}


@pytest.mark.parametrize("names", [LISTED, LISTS["RESULTS"]], ids=["exported", "results"])
def test_every_listed_member_exists(names):
    for name, members in names.items():
        thing = pkgutil.resolve_name(f"stratagp.{name}")
        if members != LISTS["EVERY_METHOD"]:
            assert set(members.split()) <= set(dir(thing)), name
