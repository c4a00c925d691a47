"""The recipe of the deep estimators: which targets, which likelihood, and which plan."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Counts, Labels, TargetEncoder
from stratagp.fitting.plan import Context, Plan, Recipe
from stratagp.fitting.recipes.baselines import baseline_plan
from stratagp.fitting.recipes.emulator import EmulatorRecipe
from stratagp.fitting.recipes.images import image_plan
from stratagp.fitting.recipes.likelihoods import COUNT_LIKELIHOODS, class_likelihood, number_likelihood
from stratagp.fitting.recipes.limits import check_inducing
from stratagp.fitting.recipes.settings import DeepSettings, chooses_kernel
from stratagp.fitting.recipes.tuned import CORESET_ROWS, MOST_FULL_OUTPUTS, TableRecipe
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import DeepGP


class DeepRecipe(Recipe[DeepGP]):
    def __init__(self, settings: DeepSettings, classifies: bool, bounds: Any = None) -> None:
        if classifies and settings.latent_dim:
            raise InputError(
                "latent_dim is for numeric targets. Class probabilities can already favour several classes."
            )
        self.settings, self.classifies = settings, classifies
        self.image_shape = tuple(map(int, settings.image_shape or ()))
        self.expects_convergence = settings.early_stopping is not False
        self.is_tuned = (settings.recipe, settings.inference) == ("tuned", "dsvi")
        likelihood = settings.likelihood
        is_gaussian = likelihood in ("auto", "gaussian") or type(likelihood) is Gaussian
        self.is_gaussian = is_gaussian and not classifies and not settings.latent_dim
        self.infers_bounds, self.bounds, self.most_kept_rows = self.is_tuned, bounds, settings.memory
        obstacles = {
            "memory=0": settings.memory == 0,
            "latent variables": settings.latent_dim,
            "AEP": settings.inference == "aep",
        }
        self.why_not_updatable = next((reason for reason, holds in obstacles.items() if holds), "")

    def for_data(self, data: Dataset, context: Context) -> Recipe[Any]:
        if self.classifies:
            return super().for_data(data, context)
        return EmulatorRecipe.if_suited(self.settings, self.bounds, data, context) or self

    def may_log(self, n_targets: int) -> bool:
        """Not if the user has said what form the function or its noise has, which holds in the target's own units."""
        chooses_form = (
            chooses_kernel(self.settings)
            and isinstance(self.settings.likelihood, str)
            and self.settings.likelihood == "auto"
        )
        return self.is_tuned and chooses_form and not self.image_shape and n_targets <= MOST_FULL_OUTPUTS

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

    def plan(
        self,
        rows: Batch,
        inputs: InputEncoder,
        targets: TargetEncoder,
        context: Context,
        n_seen: int = 0,
        like: DeepGP | None = None,
    ) -> Plan[DeepGP]:
        """In an update, `n_seen` counts the earlier rows too, and the model is to keep the form of `like`."""
        settings = self.settings
        if isinstance(targets, Labels):
            likelihood = class_likelihood(settings.likelihood, len(targets.classes), self.is_tuned)
        else:
            # EP's energy has no upper bound: on repeated values it would drive the noise to zero.
            likelihood = number_likelihood(settings.likelihood, rows, self.is_tuned or settings.inference == "aep")
        if self.image_shape:
            plan = image_plan(settings, rows, likelihood, self.image_shape)
        elif self.is_tuned:
            plan = TableRecipe(settings, rows, inputs, likelihood, context, n_seen or len(rows.x), like).plan()
        else:
            plan = baseline_plan(settings, rows.x.shape[1], likelihood)
        return replace(
            plan, kept_rows=0 if self.why_not_updatable else settings.memory or plan.kept_rows or CORESET_ROWS
        )
