"""Which kind of model the arguments ask for. See docs/choosing.md."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from stratagp.common.checks import check_choice
from stratagp.common.errors import InputError
from stratagp.common.messages import listed
from stratagp.core.batch import Batch
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Counts, Labels, TargetEncoder
from stratagp.fitting.contracts import Context, Recipe, Table, Trained
from stratagp.fitting.default.multimodal import fit_with_modes
from stratagp.fitting.default.plan import plan_for
from stratagp.fitting.discover.design import N_FOLDS, Design
from stratagp.fitting.emulator.curves import are_curves
from stratagp.fitting.emulator.fit import emulator_recipe
from stratagp.fitting.knowledge.arguments import Knowledge, refuse_with
from stratagp.fitting.limits import check_inducing
from stratagp.fitting.many_targets import MOST_JOINT_TARGETS, MOST_TARGETS, has_many_targets
from stratagp.fitting.settings import NOISE_FREE, DeepSettings, chooses_kernel, hidden_widths
from stratagp.fitting.supported_targets import supported_targets
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import Stack

# Up to this size, the sparse model's q(u) is solved with the same draws that prediction uses.
SMALL_TABLE_ROWS = 2048
# With more outputs, they share one covariance in q(u), since a full one for each multiplies the last layer's cost.
MOST_FULL_OUTPUTS = 4
_DEFAULT_LIKELIHOODS = ("auto", "gaussian", "student_t", "softmax")


def _named_likelihood(settings: DeepSettings) -> str:
    return settings.likelihood if isinstance(settings.likelihood, str) else type(settings.likelihood).__name__


def is_tuned(settings: DeepSettings) -> bool:
    """Return whether the arguments ask for neither baseline: not the published recipe, and not approximate EP."""
    return (settings.recipe, settings.inference) == ("tuned", "dsvi")


def sparse_arguments(settings: DeepSettings) -> list[str]:
    """Return the names of the given arguments that only the sparse deep GP supports."""
    given = {
        "n_inducing": settings.n_inducing is not None,
        "kernel": not chooses_kernel(settings),
        "covariance": settings.covariance != "auto",
        "latent_dim": settings.latent_dim > 0,
        "image_shape": settings.image_shape is not None,
        "inference": settings.inference != "dsvi",
        "recipe": settings.recipe != "tuned",
        f"the {_named_likelihood(settings)} likelihood": _named_likelihood(settings) not in _DEFAULT_LIKELIHOODS,
    }
    return [name for name, is_given in given.items() if is_given]


def refuse_conflicts(settings: DeepSettings, classifies: bool) -> None:
    """Raise an `InputError` if some of the arguments cannot go together."""
    is_baseline = not is_tuned(settings)
    conflicts = {
        "latent_dim is for numeric targets. Class probabilities can already favour several classes.": (
            classifies and settings.latent_dim
        ),
        "image_shape cannot be combined with recipe, inference or latent_dim.": (
            settings.image_shape is not None and (is_baseline or settings.latent_dim)
        ),
        "keep_rows=True keeps every row, and memory=0 keeps none. Give only one of them.": (
            settings.keep_rows and settings.memory == 0
        ),
        'Approximate EP loses its variances to rounding in float32. Leave dtype as "auto".': (
            settings.inference == "aep" and settings.dtype == "float32"
        ),
    }
    for message, holds in conflicts.items():
        if holds:
            raise InputError(message)
    hidden_widths(settings, 2, 1)  # It raises if hidden_width does not agree with n_layers.


def _may_log(settings: DeepSettings, n_targets: int) -> bool:
    """Return whether a target may be modelled through a logarithm.

    It may not if the user chose the kernel or the noise, since those choices refer to the target's own units.
    """
    if not sparse_arguments(settings):
        return settings.likelihood != "gaussian" and n_targets <= MOST_TARGETS
    is_open = is_tuned(settings) and _named_likelihood(settings) == "auto"
    return is_open and chooses_kernel(settings) and not settings.image_shape and n_targets <= MOST_FULL_OUTPUTS


def _why_sparse(settings: DeepSettings, n_targets: int) -> str:
    """Return the reason to fit the sparse deep GP, or an empty value if the default model is to be fitted."""
    if named := sparse_arguments(settings):
        return f"{listed(named)} {'ask' if len(named) > 1 else 'asks'} for it"
    if n_targets > MOST_TARGETS:
        return f"there are more than {MOST_TARGETS} targets"
    return ""


def sparse_calibration(settings: DeepSettings, classifies: bool, rows: Batch) -> Literal["shape", "scale", "none"]:
    """Return how a sparse model is calibrated: by an error distribution, by a scale on its noise, or not at all."""
    likelihood = _named_likelihood(settings)
    if classifies or settings.image_shape or not is_tuned(settings):
        return "none"
    if has_many_targets(rows) and are_curves(np.where(rows.observed, rows.y, np.nan)[rows.sampled(SMALL_TABLE_ROWS)]):
        return "none"
    keeps_normal_noise = settings.latent_dim or rows.y.shape[1] > MOST_JOINT_TARGETS
    if likelihood == "gaussian" or (likelihood == "auto" and keeps_normal_noise):
        return "scale"
    return "shape" if likelihood == "auto" else "none"


def needs_refits(settings: DeepSettings, design: Design) -> bool:
    """Return whether a sparse model must be refitted without some rows to get honest held-out errors.

    Leaving out single rows in closed form does not work with latent variables, nor if the hidden layers can memorise
    groups, times, or the noise that a row's many targets share.
    """
    return design.held_out_unit != "rows" or settings.latent_dim > 0 or has_many_targets(design.rows)


def n_refits(design: Design) -> int:
    """Return the number of folds to refit. Independent rows need one, unless they are few and have many targets."""
    needs_all_rows = has_many_targets(design.rows) and len(design.rows.x) <= SMALL_TABLE_ROWS
    return N_FOLDS if design.held_out_unit != "rows" or needs_all_rows else 1


def _fit_default(settings: DeepSettings, table: Table, context: Context) -> Trained[Stack]:
    n_rows, width = table.design.rows.x.shape
    n_rows, is_streamed = max(n_rows, context.n_streamed_rows), context.stream is not None
    plan = plan_for(settings, n_rows, width, is_streamed, classifies=table.n_classes > 0)
    return fit_with_modes(table.design, table.n_classes, plan, context)


@dataclass(frozen=True, eq=False)
class DeepRequest:
    """The arguments of a deep estimator."""

    settings: DeepSettings
    classifies: bool
    bounds: Any
    knowledge: Knowledge

    @property
    def why_not_updatable(self) -> str:
        return "latent variables" if self.settings.latent_dim else "AEP" if self.settings.inference == "aep" else ""

    def asks_for_sparse_model(self, data: Dataset) -> bool:
        """Return whether the arguments name the sparse model. Only that is updated by further training."""
        is_named = sparse_arguments(self.settings) and self.settings.likelihood != NOISE_FREE
        return bool(is_named and not self.knowledge.arguments(data))

    @property
    def _counts(self) -> bool:
        likelihood = self.settings.likelihood
        return likelihood in ("poisson", "negative_binomial") or isinstance(likelihood, CountLikelihood)

    def _settings_with_knowledge(self, data: Dataset) -> DeepSettings:
        """Return the settings for the regression to which the user's knowledge reduces the table.

        Raise `InputError` for any argument that the default model cannot use.
        """
        settings = DeepSettings(**{field.name: getattr(self.settings, field.name) for field in fields(DeepSettings)})
        kinds = self.knowledge.target_arguments(data)
        likelihood, n_targets = settings.likelihood, len(data.target_names)
        if likelihood == "softmax" or (self._counts and isinstance(likelihood, str) and kinds in ([], ["exposure"])):
            settings = replace(settings, likelihood="auto")
        obstacles = {
            "fidelity": data.fidelity is not None,
            f"the {likelihood} likelihood": bool(kinds) and likelihood in ("gaussian", "student_t"),
            f"more than {MOST_TARGETS} targets": n_targets > MOST_TARGETS,
            "several counts": self._counts and n_targets > 1,
        }
        found = sparse_arguments(settings) + [name for name, holds in obstacles.items() if holds]
        refuse_with(self.knowledge.arguments(data), found)
        return settings

    def _settled_targets(self, data: Dataset) -> TargetEncoder | None:
        """Return the targets' encoder if the arguments decide it, or None for plain numbers, whose scale is found
        later.
        """
        if encoder := self.knowledge.target_encoder(data, self._counts):
            return encoder
        likelihood: Any = self.settings.likelihood
        if hasattr(likelihood, "log_prob") and not self.classifies:  # A ScalarLikelihood, whose module imports JAX.
            return supported_targets(likelihood, data, self.bounds)
        if self._counts and not self.classifies and self.bounds is not None:
            raise InputError("A count likelihood takes no bounds. Its predictions are never negative.")
        return Labels.fit(data) if self.classifies else Counts.fit(data) if self._counts else None

    def recipe(self, data: Dataset, context: Context) -> Recipe:
        """Choose between an emulator, the sparse deep GP and the default model."""
        self.knowledge.check(data, self.bounds)
        declared, is_informed = self.knowledge.declared_columns(data), bool(self.knowledge.arguments(data))
        if not (is_informed or self.classifies) and (emulator := emulator_recipe(self.settings, data, context)):
            return replace(emulator, bounds=self.bounds, declared_columns=declared)

        settings = self._settings_with_knowledge(data) if is_informed else self.settings
        likelihood, n_targets, targets = settings.likelihood, len(data.target_names), self._settled_targets(data)
        is_gaussian = likelihood in ("auto", "gaussian") or type(likelihood) is Gaussian
        are_plain_numbers = not (targets or sparse_arguments(settings))  # for the default model
        recipe = Recipe(
            partial(_fit_default, settings),
            image_shape=tuple(map(int, settings.image_shape or ())),
            declared_columns=declared,
            revises_columns=not settings.image_shape,
            targets=targets,
            bounds=self.bounds,
            infers_bounds=is_tuned(settings),
            may_log=_may_log(settings, n_targets),
            may_round=are_plain_numbers and n_targets == 1 and likelihood != "gaussian" and not is_informed,
            sets_outliers_aside=are_plain_numbers and likelihood in ("auto", "student_t"),
            is_gaussian=is_informed or (is_gaussian and not self.classifies and not settings.latent_dim),
            trains_in_jax=False,
            knowledge=(self.knowledge, settings) if is_informed else None,
            holds_rows=settings.keep_rows,
            expects_convergence=settings.early_stopping is not False,
        )
        if is_informed or not (reason := _why_sparse(settings, n_targets)):
            takes_classes = self.classifies and not is_informed
            check_choice("likelihood", likelihood, ("auto", "softmax") if takes_classes else _DEFAULT_LIKELIHOODS[:3])
            return recipe
        if n_inducing := settings.n_inducing:
            # An image model's inducing points are patches, so the number of rows does not limit them.
            check_inducing(n_inducing, n_inducing if recipe.image_shape else len(data), settings.n_layers or 2)
        from stratagp.fitting.sparse.fit import fit_sparse  # It imports JAX.

        reason = f"The sparse deep GP was fitted, since {reason}."
        return replace(recipe, fit=partial(fit_sparse, settings), reason=reason, trains_in_jax=True)
