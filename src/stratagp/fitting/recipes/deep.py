"""The recipe of the deep estimators: which targets, which likelihood, and the stages that carry out its plan."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Counts, Labels, TargetEncoder
from stratagp.fitting import policy
from stratagp.fitting.calibration import Calibrate
from stratagp.fitting.compression import Compress
from stratagp.fitting.procedure import Context, Procedure, Progress, Recipe
from stratagp.fitting.recipes.baselines import baseline_procedure
from stratagp.fitting.recipes.emulator import EmulatorRecipe
from stratagp.fitting.recipes.images import image_procedure
from stratagp.fitting.recipes.likelihoods import COUNT_LIKELIHOODS, class_likelihood, number_likelihood
from stratagp.fitting.recipes.limits import check_inducing
from stratagp.fitting.recipes.tuned import SparseTable
from stratagp.fitting.settings import DeepSettings
from stratagp.fitting.stacking.stage import Stacking
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.continuous import SMALLEST_NOISE
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import DeepGP


class DeepRecipe(Recipe[Any]):
    def __init__(self, settings: DeepSettings, classifies: bool, bounds: Any = None) -> None:
        policy.refuse_conflicts(settings, classifies)
        self.settings, self.classifies = settings, classifies
        self.image_shape = tuple(map(int, settings.image_shape or ()))
        self.expects_convergence = settings.early_stopping is not False
        self.is_tuned = (settings.recipe, settings.inference) == ("tuned", "dsvi")
        likelihood = settings.likelihood
        is_gaussian = likelihood in ("auto", "gaussian") or type(likelihood) is Gaussian
        self.is_gaussian = is_gaussian and not classifies and not settings.latent_dim
        self.infers_bounds, self.bounds, self.memory = self.is_tuned, bounds, settings.memory
        self.holds_rows = settings.keep_rows
        self.sets_outliers_aside = likelihood in ("auto", "student_t") and not (
            classifies or policy.sparse_arguments(settings)
        )
        obstacles = {
            "latent variables": settings.latent_dim,
            "AEP": settings.inference == "aep",
        }
        self.why_not_updatable = next((reason for reason, holds in obstacles.items() if holds), "")

    def for_data(self, data: Dataset, context: Context) -> Recipe[Any]:
        if self.classifies:
            return super().for_data(data, context)
        return EmulatorRecipe.if_suited(self.settings, self.bounds, data, context) or self

    def may_log(self, n_targets: int) -> bool:
        return policy.may_log(self.settings, n_targets)

    def check_size(self, data: Dataset) -> None:
        if n_inducing := self.settings.n_inducing:
            # Those of an image model are patches, of which even a few rows have many.
            check_inducing(n_inducing, n_inducing if self.image_shape else len(data), self.settings.n_layers or 2)

    def target_encoder(self, x: Float[np.ndarray, "rows width"], data: Dataset) -> TargetEncoder:
        likelihood = self.settings.likelihood
        if self.classifies:
            return Labels.fit(data)
        if likelihood in tuple(COUNT_LIKELIHOODS) or isinstance(likelihood, CountLikelihood):
            if self.bounds is not None:
                raise InputError("A count likelihood takes no bounds. Its predictions are never negative.")
            return Counts.fit(data)
        return super().target_encoder(x, data)

    def procedure(
        self,
        rows: Batch,
        inputs: InputEncoder,
        targets: TargetEncoder,
        context: Context,
        n_seen: int = 0,
        like: DeepGP | None = None,
    ) -> Procedure[Any]:
        """In an update, `n_seen` counts the earlier rows too, and the model is to keep the form of `like`."""
        settings, design = self.settings, context.design_of(rows)
        if n_classes := len(targets.classes) if isinstance(targets, Labels) else 0:
            likelihood = class_likelihood(settings.likelihood, n_classes, self.is_tuned)
        else:
            # EP's energy has no upper bound: on repeated values it would drive the noise to zero.
            likelihood = number_likelihood(settings.likelihood, rows, self.is_tuned or settings.inference == "aep")
        facts = policy.Facts(
            n_rows=max(n_seen, len(design.measurements.x)),
            width=rows.x.shape[1],
            n_numbers=len(design.numbers),
            n_targets=rows.y.shape[1],
            n_classes=n_classes,
            is_streamed=context.stream is not None,
            continues_sparse=context.resumed is not None or n_seen > 0,
        )
        plan = policy.plan_for(settings, facts)
        if context.row_format == 1:
            # The run began in a release that had no stack.
            plan = replace(plan, candidates=())
        if self.image_shape:
            start = image_procedure(settings, rows, likelihood, self.image_shape)
        elif not self.is_tuned:
            start = baseline_procedure(settings, rows.x.shape[1], likelihood)
        elif plan.has_sparse:
            start = SparseTable(
                settings, plan, rows, inputs, likelihood, context, n_seen or len(rows.x), like
            ).procedure()
        else:
            start = Procedure(lambda rows, context: Progress(None), ())  # type: ignore[arg-type]
        floor = np.zeros(rows.y.shape[1]) + (likelihood.floor.value if type(likelihood) is Gaussian else SMALLEST_NOISE)
        curve = None if isinstance(targets, Labels) else targets.scale.shifted_log
        steep_sides = curve and np.sign(curve.rate) * (curve.saturation == 0)
        stacking = [Stacking(plan, targets.names, n_classes, floor, steep_sides)] * bool(plan.candidates)
        calibration = [Calibrate(has_shape=plan.calibration == "shape")] * (plan.calibration != "none")
        kept_rows = plan.held_rows if plan.candidates else policy.CORESET_ROWS
        kept_rows = kept_rows if settings.memory is None else settings.memory
        compression = [Compress()] * (not settings.keep_rows)
        return replace(
            start,
            stages=(*start.stages, *stacking, *calibration, *compression),
            salvage=None if settings.keep_rows else Compress(hurried=True),
            kept_rows=0 if self.why_not_updatable else kept_rows,
            cross_validates=bool(stacking or calibration),
            reasons=plan.reasons,
        )
