"""MkDocs's hooks. The site has the repository's layout, so that a link works in both."""

import inspect
import subprocess
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import stratagp
from stratagp import reports

ROOT = Path(__file__).parents[1]
_SOURCES = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md", "docs/**/*.png", "experiments/results/*.png")
_ESTIMATORS = (
    "DeepGPRegressor",
    "DeepGPClassifier",
    "AutoregressiveGPRegressor",
    "SparseGPRegressor",
    "ExactGPRegressor",
)
_SECTIONS = {
    "Estimators": [*_ESTIMATORS, "load", "models.PredictiveDistribution"],
    "Decisions and explanations": ["Optimizer", "most_informative", "sensitivity"],
    "Reports": [f"reports.{name}" for name in reports.__all__ if name.islower()],
    "Large tables": ["TableFiles", "Checkpoint", "use_cpus", "use_cluster", "use_cache"],
    "The layer below": ["models.build_deep_gp", "training.fit"],
}


def _entry(name: str, manual: str) -> str:
    """With only the methods that the manual names, since the others are internal."""
    package, _, own = name.rpartition(".")
    thing = getattr(getattr(stratagp, package) if package else stratagp, own)
    methods = [method for method, _ in inspect.getmembers(thing, inspect.isfunction) if f"`{method}(" in manual]
    return f"::: {thing.__module__}.{own}\n    options:\n      members: {methods or False}\n"


def _reference() -> str:
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    sections = (f"## {title}\n\n" + "\n".join(_entry(n, manual) for n in names) for title, names in _SECTIONS.items())
    return "# Signatures and arguments\n\n" + "\n".join(sections)


def _flags() -> str:
    command = [sys.executable, "-X", "utf8", "-m", "typer", "stratagp.cli.app", "utils", "docs", "--name", "stratagp"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def on_files(files: Files, config: MkDocsConfig) -> Files:
    paths = sorted(path.relative_to(ROOT).as_posix() for pattern in _SOURCES for path in ROOT.glob(pattern))
    written = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    pages = {"docs/reference.md": _reference(), "docs/flags.md": _flags()}
    generated = [File.generated(config, path, content=text) for path, text in pages.items()]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *written, *generated])
