"""Deep Gaussian processes: from a raw table to calibrated predictions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stratagp.core.errors import (
    DataWarning,
    FitWarning,
    InputError,
    ModelFileError,
    StrataGPError,
    TrainingError,
)

if TYPE_CHECKING:
    from stratagp.core.runtime import use_cpus
    from stratagp.estimators import (
        DeepGPClassifier,
        DeepGPRegressor,
        ExactGPRegressor,
        SparseGPRegressor,
        load,
    )

__all__ = [
    "DataWarning",
    "DeepGPClassifier",
    "DeepGPRegressor",
    "ExactGPRegressor",
    "FitWarning",
    "InputError",
    "ModelFileError",
    "SparseGPRegressor",
    "StrataGPError",
    "TrainingError",
    "load",
    "use_cpus",
]
_PACKAGES = ("datasets", "kernels", "layers", "likelihoods", "models", "objectives", "reports", "training")


def __getattr__(name: str) -> Any:
    # JAX and scikit-learn take seconds to import, which `stratagp --help` should not wait for.
    if name in _PACKAGES:
        return import_module(f"stratagp.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("stratagp")
    if name in __all__:
        return getattr(import_module("stratagp.core.runtime" if name == "use_cpus" else "stratagp.estimators"), name)
    raise AttributeError(f"module 'stratagp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
