"""Gather the site's pages in build/pages, and generate its two reference pages.

The pages keep the repository's layout, so that their links work both in the repository and on the site.
"""

import importlib
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

from public_names import EVERY_METHOD, RESULTS, SECTIONS, TYPE_ALIASES

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "build" / "pages"
_SOURCES = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md", "docs/**/*.png", "experiments/results/*.png")


def _methods(kind: type) -> list[str]:
    """Return the class's methods that have no leading underscore, without those that scikit-learn adds."""
    functions = inspect.getmembers(kind, inspect.isfunction)
    return [name for name, method in functions if name[0] != "_" and method.__module__.startswith("stratagp")]


def _entry(name: str, members: str, heading: str) -> str:
    """Return the directive from which mkdocstrings writes the documentation of one name."""
    module, _, own_name = f"stratagp.{name}".rpartition(".")
    thing = getattr(importlib.import_module(module), own_name)
    shown = _methods(thing) if members == EVERY_METHOD else members.split()
    # With no members named, `inherited_members` would bring in all the internal ones.
    options = {"members": shown or False, "inherited_members": bool(shown), "heading": heading, "toc_label": heading}
    return f"::: {thing.__module__}.{thing.__name__}\n    options: {options}\n"


def _reference() -> str:
    """Return the page that documents every public name."""
    parts = ["# Python reference\n", "Import each name from `stratagp`, or from the package that its heading gives.\n"]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *(_entry(name, members, name) for name, members in names.items())]
    parts += ["## Type aliases\n", *(f"`{name}`: {text}\n" for name, text in TYPE_ALIASES.items())]
    parts += ["## Results\n", "The functions above return objects of these classes. You need not import them.\n"]
    parts += [_entry(name, members, name.rpartition(".")[2]) for name, members in RESULTS.items()]
    return "\n".join(parts)


def _flags() -> str:
    """Return the page that lists every command's flags."""
    command = [sys.executable, "-X", "utf8", "-m", "typer", "stratagp.cli.app", "utils", "docs", "--name", "stratagp"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    for path in (path for pattern in _SOURCES for path in ROOT.glob(pattern)):
        (copy := PAGES / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    for name, text in {"reference.md": _reference(), "flags.md": _flags()}.items():
        (PAGES / "docs" / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
