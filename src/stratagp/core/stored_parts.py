"""Converting a model's parts to their stored form and back.

Reading creates instances of known classes only, and runs none of their code.
"""

import dataclasses
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from stratagp.common.errors import ModelFileError
from stratagp.common.stored_values import StoredPart
from stratagp.core.namespace import in_jax
from stratagp.core.parts import CUSTOM_PARTS, Part, assembled, fields_of, is_own

_CUSTOM = "custom:"
# Every class that a file may name, by its module. A file holds only the name, so moving a class breaks no file.
_PARTS_BY_MODULE = {
    "core.parameters": ("Fixed", "PerInput", "Positive"),
    "gp.averaging": ("ResponseSurface",),
    "gp.cliff": ("Cliff",),
    "gp.column_bases": ("Cycles", "Levels"),
    "gp.deep.clock": ("Clock",),
    "gp.deep.columns": ("Code", "Columns", "Lookup"),
    "gp.deep.member": ("Member",),
    "gp.hidden": ("HiddenLayer",),
    "gp.kernel": ("Hyperparameters",),
    "gp.monotone": ("Monotone", "RisingTerms"),
    "gp.posterior": ("Posterior",),
    "gp.sites": ("Sites",),
    "gp.warps": ("InputWarp", "SoftScores"),
    "kernels.base": ("OnColumns", "Product", "Sum"),
    "kernels.convolutional": ("Convolutional", "Patches"),
    "kernels.nonstationary": ("Linear", "Periodic", "White"),
    "kernels.stationary": ("Matern12", "Matern32", "Matern52", "RBF", "RationalQuadratic"),
    "layers.cliff": ("CliffUnit",),
    "layers.columns": ("ColumnLayer", "ColumnMaps", "Embedding"),
    "layers.convolutional": ("ConvolutionalLayer",),
    "layers.gp": ("CalibratedHeads", "GPLayer", "Heads"),
    "layers.latent": ("LatentLayer",),
    "layers.means": ("IdentityMean", "LinearMean"),
    "layers.posteriors": ("DiagonalForm", "FullPosterior", "SharedPosterior"),
    "layers.warp": ("WarpLayer",),
    "legacy.experts": ("ComponentOfExperts", "LocalExperts"),
    "legacy.stack": ("BlendedStack", "Ceiling"),
    "legacy.views": ("ForecastView", "NumberLevels", "View"),
    "likelihoods.calibrated": ("Calibrated", "Spread"),
    "likelihoods.classes": ("CalibratedSoftmax", "Softmax"),
    "likelihoods.continuous": ("Gaussian", "Heteroscedastic", "StudentT"),
    "likelihoods.counts": ("NegativeBinomial", "Poisson"),
    "likelihoods.emulated": ("Curves", "Emulated", "ScaledCurves"),
    "likelihoods.cure": ("Cure",),
    "likelihoods.linked": ("Direction", "Exposure", "Lifetime", "Linked", "Logistic", "Trials"),
    "likelihoods.multimodal": ("MultimodalErrors",),
    "likelihoods.probit": ("Bernoulli", "RobustMax"),
    "likelihoods.shaped": ("ErrorShape", "ShapedErrors", "ShapedGaussian", "TemperedSoftmax"),
    "models.autoregressive": ("AutoregressiveGP",),
    "models.averaged": ("AveragedGP", "SampledNoise", "SpaceFeatures"),
    "models.collapsed": ("CollapsedGP", "Component", "Ensemble"),
    "models.deep": ("DeepGP",),
    "models.exact": ("ExactGP",),
    "models.moments": ("MomentMatchedGP",),
    "models.multimodal": ("MultimodalStack",),
    "models.offsets": ("Offsets",),
    "models.stack": ("Committee", "Stack"),
    "objectives.streaming": ("ContinuedGP", "Summary"),
}
MODULE_OF_PART = {name: f"stratagp.{module}" for module, names in _PARTS_BY_MODULE.items() for name in names}


def _name(kind: type) -> str:
    return kind.__name__ if is_own(kind) else _CUSTOM + kind.__name__


def part_class(name: str) -> type:
    """Return the class that a file calls `name`. This package's modules are imported as needed, but never a user's."""
    if name in MODULE_OF_PART:
        return getattr(import_module(MODULE_OF_PART[name]), name)
    if name.startswith(_CUSTOM) and (kind := CUSTOM_PARTS.get(name.removeprefix(_CUSTOM))):
        return kind
    raise ModelFileError(
        f"The model uses the class {name!r}, which is not loaded. If it is a kernel or "
        "likelihood of your own, import it before calling load."
    )


def _within(value: object, change: Callable[[object], object]) -> object:
    """Apply `change` to each item of a dict, tuple or list. Any other value is returned as it is."""
    match value:
        case dict():
            return {key: change(item) for key, item in value.items()}
        case tuple():
            return tuple(map(change, value))
        case list():
            return list(map(change, value))
    return value


def to_stored(value: object) -> Any:
    """Copy `value` with each part inside it replaced by a `StoredPart`."""
    if isinstance(value, Part):
        return StoredPart(_name(type(value)), to_stored(fields_of(value)))
    return np.asarray(value) if in_jax(value) and not isinstance(value, list | tuple) else _within(value, to_stored)


def from_stored(stored: object) -> Any:
    """Rebuild the value that `to_stored` was given, without calling any constructor."""
    if not isinstance(stored, StoredPart):
        return _within(stored, from_stored)
    kind = part_class(str(stored.name))
    if set(stored.fields) != {field.name for field in dataclasses.fields(kind)}:
        raise ModelFileError(f"The stored fields of {stored.name!r} are not those of the class.")
    return assembled(kind, from_stored(stored.fields).items())
