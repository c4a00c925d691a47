"""The result of a fit. Reports, decisions and commands need nothing else."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.stored_values import Contents
from stratagp.encoding import InputEncoder
from stratagp.encoding.target_columns import frame_in_order, read_known, read_noise
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Labels, Numbers, TargetEncoder
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.row_marks import RowMarks
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import AutoregressiveGP, Model, PredictiveDistribution, Predictor
from stratagp.models.chains import Chain
from stratagp.training import History

Rows = Float[np.ndarray, "rows width"]


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Exactly what a model file holds. Methods take rows that `inputs.transform` has encoded."""

    inputs: InputEncoder
    targets: TargetEncoder
    model: Model
    history: History
    coreset: Coreset | None
    row_marks: RowMarks
    reading_rules: Contents | None  # of the training file
    predictor: Predictor = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "predictor", Predictor(self.model))
        object.__setattr__(self, "model", self.predictor.model)

    @property
    def numbers(self) -> Numbers:
        """A regression's target encoder."""
        assert isinstance(self.targets, Numbers)
        return self.targets

    @property
    def labels(self) -> Labels:
        """A classification's target encoder."""
        assert isinstance(self.targets, Labels)
        return self.targets

    @property
    def n_inducing(self) -> int | None:
        return self.model.signal.inducing.shape[-2] if hasattr(self.model, "signal") else None

    @property
    def latent_scale(self) -> TargetScale:
        """From f to the user's units."""
        if isinstance(self.model.likelihood, CountLikelihood):
            return TargetScale.shifted(np.array(self.model.likelihood.rate.log))
        return TargetScale.shifted(np.zeros(1)) if isinstance(self.targets, Labels) else self.targets.scale

    def distribution(
        self, x: Rows, latent: bool = False, noise_std: Any = None, known: Any = None
    ) -> PredictiveDistribution:
        """In the user's units. `known` holds any targets that an autoregressive model is given."""
        names, scale = self.targets.names, self.latent_scale if latent else self.numbers.scale
        if isinstance(self.model, AutoregressiveGP):
            given = scale.to_model(read_known(known, len(x), names))
            predicted = Chain(self.predictor).distribution(x, given, scale.centre, scale.scale, scale.shifted_log)
        else:
            predicted = self.predictor.distribution(
                x,
                n_outputs=len(names),
                latent=latent,
                known_variance=self._known_variance(len(x), noise_std, latent),
                centre=scale.centre,
                scale=scale.scale,
                shifted_log=scale.shifted_log,
            )
        predicted.align = partial(frame_in_order, names)
        return predicted

    def _known_variance(self, n_rows: int, noise_std: Any, latent: bool) -> Float[np.ndarray, "*rows outputs"]:
        scale = self.numbers.scale
        if noise_std is None:
            return scale.usual_known_variance
        variance = (read_noise(noise_std, (n_rows, len(scale.scale))) / scale.scale) ** 2
        if not latent and np.any(variance * scale.is_logged):
            raise InputError(
                f"noise_std cannot be added to {self.numbers.logged[0]!r}, which is modelled through its logarithm "
                "and whose learnt noise includes the measurement error. Give noise_std to fit as well."
            )
        return variance

    def point_predictions(self, x: Rows, predictor: Predictor | None = None) -> Float[np.ndarray, "rows outputs"]:
        """The mean of the standardised targets, or the class probabilities."""
        predictor = predictor or self.predictor
        if isinstance(self.targets, Labels):
            return predictor.probabilities(x)
        return predictor.distribution(x, n_outputs=len(self.targets.names)).mean.reshape(len(x), -1)
