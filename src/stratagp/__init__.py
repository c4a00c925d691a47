"""Deep Gaussian processes: from a raw table to calibrated predictions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stratagp.common.errors import (
    ClusterError,
    DataWarning,
    FitWarning,
    InputError,
    ModelFileError,
    StrataGPError,
    TrainingError,
)

if TYPE_CHECKING:
    from stratagp.core.cache import use_cache
    from stratagp.core.cluster import use_cluster
    from stratagp.core.runtime import use_cpus
    from stratagp.decisions import Optimizer, most_informative
    from stratagp.estimators import (
        AutoregressiveGPRegressor,
        DeepGPClassifier,
        DeepGPRegressor,
        ExactGPRegressor,
        SparseGPRegressor,
        load,
    )
    from stratagp.tables import TableFiles
    from stratagp.training import Checkpoint

__all__ = [
    "AutoregressiveGPRegressor",
    "Checkpoint",
    "ClusterError",
    "DataWarning",
    "DeepGPClassifier",
    "DeepGPRegressor",
    "ExactGPRegressor",
    "FitWarning",
    "InputError",
    "ModelFileError",
    "Optimizer",
    "SparseGPRegressor",
    "StrataGPError",
    "TableFiles",
    "TrainingError",
    "load",
    "most_informative",
    "use_cache",
    "use_cluster",
    "use_cpus",
]
_HOMES = {
    "Checkpoint": "training",
    "Optimizer": "decisions",
    "TableFiles": "tables",
    "most_informative": "decisions",
    "use_cache": "core.cache",
    "use_cluster": "core.cluster",
    "use_cpus": "core.runtime",
}
_PACKAGES = ("datasets", "kernels", "layers", "likelihoods", "models", "objectives", "reports", "training")


def __getattr__(name: str) -> Any:
    # JAX and scikit-learn take seconds to import, which `stratagp --help` should not wait for.
    if name in _PACKAGES:
        return import_module(f"stratagp.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("stratagp")
    if name in __all__:
        return getattr(import_module(f"stratagp.{_HOMES.get(name, 'estimators')}"), name)
    raise AttributeError(f"module 'stratagp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
