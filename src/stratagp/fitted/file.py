"""A fitted model as the contents of a model file, and back. See docs/model-file.md."""

from dataclasses import asdict

import numpy as np

from stratagp.common.archive import fingerprint
from stratagp.common.stored_values import Contents
from stratagp.core.parameters import find_parts
from stratagp.core.stored_parts import to_stored
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Weighting
from stratagp.encoding.targets import target_encoder_from
from stratagp.fitted.known_rows import KnownRows
from stratagp.fitted.model import FittedModel
from stratagp.fitted.notes import Notes
from stratagp.fitted.study import Study
from stratagp.gp import Posterior
from stratagp.gp.deep.member import Member
from stratagp.models.collapsed import MOST_RUNS
from stratagp.models.stack import Committee
from stratagp.training import History

_PLAIN = (
    "group_variance",
    "added_variance",
    "n_draws",
    "n_rows",
    "held_out_unit",
    "average",
    "holds_rows",
    "set_thresholds",
    "class_thresholds",
    "failures",
)


def to_contents(fitted: FittedModel) -> Contents:
    return {
        "inputs": fitted.inputs.to_dict(),
        "targets": fitted.targets.to_dict(),
        "model": fitted.model,
        "history": asdict(fitted.history) | {"objective": np.array(fitted.history.objective)},
        "reading_rules": fitted.reading_rules,
        "known_rows": fitted.known_rows and vars(fitted.known_rows),
        "notes": fitted.notes.to_dict(),
        "study": fitted.study and fitted.study.to_dict(),
        "weighting": vars(fitted.weighting),
        **{name: getattr(fitted, name) for name in _PLAIN},
    }


def fingerprint_of(fitted: FittedModel) -> str:
    """Return a hash of the model. Its model file and its rows file both store it, so that they can be matched."""
    return fingerprint(to_stored(to_contents(fitted)))


def _check_shapes(fitted: FittedModel) -> None:
    """Raise an error if a loaded model is too large, or if its arrays do not fit together.

    A NumPy model predicts one row. A JAX model is only traced, which allocates no arrays and does not start JAX's
    backend, so the process can still fork afterwards.
    """
    model, n_outputs = fitted.model, len(fitted.targets.names)
    zeros = np.zeros((1, fitted.inputs.width)), np.zeros((1, model.noise_width))
    if fitted.failures:
        if len(fitted.failures.x) > MOST_RUNS or fitted.failures.prepared:
            raise ValueError("it holds more failures than an exact GP takes")
        fitted.failures.marginals(zeros[0])
    if model.only_numpy:
        if any(len(part.x) > MOST_RUNS or part.prepared for part in find_parts(Posterior, model)):
            raise ValueError("it holds more rows than an exact GP takes")
        if any(committee.prepared for committee in find_parts(Committee, model)):
            raise ValueError("it holds cached matrices, which a saved model never has")
        if any(member.site_noise.shape[1] > MOST_RUNS for member in find_parts(Member, model)):
            raise ValueError("an expert holds more points than an exact GP takes")
        if getattr(model, "dtype", "float64") not in ("float32", "float64"):
            raise ValueError("its precision is unknown")
        mean, _ = fitted.predictor.prepared.marginals(*zeros)
    else:
        import equinox as eqx
        import jax

        with jax.enable_x64(True):
            mean, _ = eqx.filter_eval_shape(type(model).marginals, model, *zeros)
    if mean.shape[1] != model.likelihood.n_functions(n_outputs) + model.likelihood.has_noise_gp * n_outputs:
        raise ValueError("the last layer does not suit the likelihood")


def from_contents(contents: Contents) -> FittedModel:
    inputs, targets = InputEncoder.from_dict(contents["inputs"]), target_encoder_from(contents["targets"])
    if contents["n_draws"] not in (None, 2, 4, 8, 16):
        raise ValueError("its number of draws is unknown")
    fitted = FittedModel(
        inputs,
        targets,
        contents["model"],
        History(**contents["history"] | {"objective": contents["history"]["objective"].tolist()}),
        reading_rules=contents["reading_rules"],
        known_rows=contents["known_rows"] and KnownRows(**contents["known_rows"]),
        notes=Notes.from_dict(contents["notes"]),
        study=contents["study"] and Study.from_dict(contents["study"]),
        weighting=Weighting(**contents["weighting"]),
        **{name: contents[name] for name in _PLAIN},
    )
    _check_shapes(fitted)
    return fitted
