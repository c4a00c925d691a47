"""The result of a fit. Reports, decisions and commands need nothing else."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.errors import InputError
from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.common.stored_values import Contents
from stratagp.encoding import InputEncoder
from stratagp.encoding.target_columns import frame_in_order, read_known, read_noise
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Labels, Numbers, TargetEncoder
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.familiar import Familiar
from stratagp.fitted.gaps import mean_over_gaps, mixture_over_gaps
from stratagp.fitted.held_out import HeldOut
from stratagp.fitted.row_marks import RowMarks
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.likelihoods.emulated import Emulated
from stratagp.likelihoods.mixtures import Mixture, NormalMixture, student_scales
from stratagp.models import AutoregressiveGP, Model, PredictiveDistribution, Predictor
from stratagp.models.chains import Chain
from stratagp.models.emulator import Emulator
from stratagp.models.pooled import PooledGP
from stratagp.training import History


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Exactly what a model file holds. Methods take rows that `encode` or `inputs.transform` has encoded."""

    inputs: InputEncoder
    targets: TargetEncoder
    model: Model
    history: History
    coreset: Coreset | None
    row_marks: RowMarks
    reading_rules: Contents | None  # of the training file
    familiar: Familiar | None = None
    held_out: HeldOut | None = None
    group_variance: PerOutput | None = None  # of the standardised targets
    # Between groups and among repeats, if the likelihood does not hold that already.
    added_variance: PerOutput | None = None
    # How much a prediction needs, where that is less than the most.
    n_draws: int | None = None
    dtype: str = "float64"
    predictor: Predictor = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "predictor", Predictor(self.model, self.n_draws, self.dtype))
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

    def encode(self, X: Any) -> Rows:
        """New rows, with a warning if they are unlike the training rows. NaN marks a gap, to be integrated over."""
        if self.familiar is None:
            return self.inputs.transform(X)
        x = self.inputs.transform(X, keep_gaps=not isinstance(self.model, AutoregressiveGP))
        self.familiar.warn_of_unlike_rows(x, self.inputs)
        return x

    @property
    def known_rows(self) -> Familiar:
        if self.familiar is None:
            raise InputError(
                "This model keeps no sample of its rows to compare with: it is for images, or has memory=0, or an "
                "earlier version wrote it. Fit it again."
            )
        return self.familiar

    def novelty(self, x: Rows) -> Float[np.ndarray, " rows"]:
        return self.known_rows.novelty(x)

    def held_out_distribution(self, places: Int[np.ndarray, " rows"]) -> PredictiveDistribution:
        """Of some of the rows in `held_out`, in the user's units."""
        held_out, likelihood = self.held_out, self.model.likelihood
        assert (
            held_out is not None
            and held_out.squared_scale is not None
            and isinstance(likelihood, Calibrated | Emulated)
        )
        centre, heavy = held_out.centre[places, :, None], held_out.squared_scale[places, :, None]
        mixture = NormalMixture(centre, 0 * centre, heavy, *student_scales(likelihood.df))
        return PredictiveDistribution([slice(0, len(places))], lambda block: mixture, self.numbers.scale)

    def _mixture(self, x: Rows, known: Cells, latent: bool, block: slice) -> Mixture:
        predict = partial(self.predictor.mixture, latent=latent)
        if self.familiar is None:
            return predict(x[block], known[block])
        return mixture_over_gaps(predict, x[block], known[block], self.familiar)

    def distribution(
        self, x: Rows, latent: bool = False, noise_std: Any = None, known: Any = None
    ) -> PredictiveDistribution:
        """In the user's units. `known` holds any targets that an autoregressive model is given."""
        names, scale = self.targets.names, self.latent_scale if latent else self.numbers.scale
        if isinstance(self.model, AutoregressiveGP):
            given = scale.to_model(read_known(known, len(x), names))
            predicted = Chain(self.predictor).distribution(x, given, scale)
        else:
            mixture_of = partial(self._mixture, x, self.known_variance(len(x), noise_std, latent), latent)
            predicted = PredictiveDistribution(self.predictor.mixture_blocks(x), mixture_of, scale)
        predicted.align = partial(frame_in_order, names)
        return predicted

    def known_variance(self, n_rows: int, noise_std: Any = None, latent: bool = False) -> Cells:
        """What a prediction adds to the likelihood's own noise."""
        added = 0 if self.added_variance is None else self.added_variance
        variance = self._measurement_variance(n_rows, noise_std, latent) + added
        return np.broadcast_to(variance, (n_rows, len(self.targets.names)))

    def _measurement_variance(self, n_rows: int, noise_std: Any, latent: bool) -> Float[np.ndarray, "*rows outputs"]:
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

    def probabilities(self, x: Rows) -> Float[np.ndarray, "rows classes"]:
        predict = self.predictor.probabilities
        return predict(x) if self.familiar is None else mean_over_gaps(predict, x, self.familiar)

    def means(self, x: Rows) -> Float[np.ndarray, "rows outputs"]:
        """In the user's units, or the class probabilities."""
        is_classifier = isinstance(self.targets, Labels)
        return self.probabilities(x) if is_classifier else self.distribution(x).mean.reshape(len(x), -1)

    def with_few_draws(self) -> "FittedModel":
        """For very many means, where that changes them little."""
        return replace(self, n_draws=2) if isinstance(self.model, PooledGP | Emulator) else self

    def point_predictions(self, x: Rows, predictor: Predictor | None = None) -> Float[np.ndarray, "rows outputs"]:
        """The mean of the standardised targets, or the class probabilities."""
        predictor = predictor or self.predictor
        if isinstance(self.targets, Labels):
            return predictor.probabilities(x)
        return predictor.distribution(x, n_outputs=len(self.targets.names)).mean.reshape(len(x), -1)
