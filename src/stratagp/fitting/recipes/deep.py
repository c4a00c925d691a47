"""The recipe of the deep estimators: which targets, which likelihood, and which plan."""

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Counts, Labels, Numbers, TargetEncoder
from stratagp.fitting.plan import Context, Plan, Recipe
from stratagp.fitting.recipes.baselines import baseline_plan
from stratagp.fitting.recipes.likelihoods import COUNT_LIKELIHOODS, class_likelihood, number_likelihood
from stratagp.fitting.recipes.settings import DeepSettings, chooses_kernel
from stratagp.fitting.recipes.tuned import MOST_FULL_OUTPUTS, image_plan, table_plan
from stratagp.fitting.skew import numbers_with_logarithms
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import DeepGP


class DeepRecipe(Recipe[DeepGP]):
    def __init__(self, settings: DeepSettings, classifies: bool) -> None:
        if classifies and settings.latent_dim:
            raise InputError(
                "latent_dim is for numeric targets. Class probabilities can already favour several classes."
            )
        self.settings, self.classifies = settings, classifies
        self.image_shape = tuple(map(int, settings.image_shape or ()))
        self.expects_convergence = settings.early_stopping is not False
        self.is_tuned = (settings.recipe, settings.inference) == ("tuned", "dsvi")
        obstacles = {
            "memory=0": not settings.memory,
            "latent variables": settings.latent_dim,
            "AEP": settings.inference == "aep",
        }
        self.why_not_updatable = next((reason for reason, holds in obstacles.items() if holds), "")
        self.coreset_rows = 0 if self.why_not_updatable else settings.memory

    def may_log(self, n_targets: int) -> bool:
        """Not if the user has said what form the function or its noise has, which holds in the target's own units."""
        chooses_form = (
            chooses_kernel(self.settings)
            and isinstance(self.settings.likelihood, str)
            and self.settings.likelihood == "auto"
        )
        return self.is_tuned and chooses_form and not self.image_shape and n_targets <= MOST_FULL_OUTPUTS

    def target_encoder(self, x: Float[np.ndarray, "rows width"], data: Dataset) -> TargetEncoder:
        likelihood = self.settings.likelihood
        if self.classifies:
            return Labels.fit(data)
        if likelihood in tuple(COUNT_LIKELIHOODS) or isinstance(likelihood, CountLikelihood):
            return Counts.fit(data)
        return numbers_with_logarithms(x, data) if self.may_log(len(data.target_names)) else Numbers.fit(data)

    def plan(self, rows: Batch, targets: TargetEncoder, context: Context, n_seen: int = 0) -> Plan[DeepGP]:
        """In an update, `n_seen` counts the earlier rows too."""
        settings = self.settings
        if isinstance(targets, Labels):
            likelihood = class_likelihood(settings.likelihood, len(targets.classes), self.is_tuned)
        else:
            # EP's energy has no upper bound: on repeated values it would drive the noise to zero.
            likelihood = number_likelihood(settings.likelihood, rows, self.is_tuned or settings.inference == "aep")
        if self.image_shape:
            return image_plan(settings, rows, likelihood, self.image_shape)
        if self.is_tuned:
            return table_plan(settings, rows, likelihood, context, n_seen or len(rows.x))
        return baseline_plan(settings, rows.x.shape[1], likelihood)
