"""`FittedModel`, the result of a fit, which is all that reports, decisions and commands need."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import InputError
from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.common.stored_values import Contents
from stratagp.core.arrays import by_blocks
from stratagp.core.parameters import find_parts
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Weighting
from stratagp.encoding.target_columns import frame_in_order, read_known, read_noise
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Labels, Numbers, TargetEncoder
from stratagp.fitted.gaps import mean_over_gaps, mixture_over_gaps
from stratagp.fitted.held_out import HeldOut
from stratagp.fitted.known_rows import KnownRows
from stratagp.fitted.notes import Notes
from stratagp.fitted.study import Study
from stratagp.gp import Posterior
from stratagp.gp.chances import log_chance_against
from stratagp.gp.deep.member import Member
from stratagp.likelihoods.base import NumberLikelihood
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.likelihoods.linked import Linked
from stratagp.likelihoods.mixtures import Mixture, NormalMixture, student_scales
from stratagp.likelihoods.multimodal import MultimodalErrors
from stratagp.likelihoods.shaped import ShapedErrors
from stratagp.models import Model, PredictiveDistribution, Predictor
from stratagp.models.base import lead_of
from stratagp.training import History


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A trained model with its encoders and calibration, which is exactly what a model file holds.

    Its methods take rows that `encode` has encoded. Predictions and function draws refer to this object and may be
    shared, so nothing about individual training rows belongs in it. That goes in `TrainingRows`, which only the
    estimator has.
    """

    inputs: InputEncoder
    targets: TargetEncoder
    model: Model
    history: History
    reading_rules: Contents | None  # How the training file was read.
    known_rows: KnownRows | None = None
    group_variance: PerOutput | None = None  # The variance between groups, of the standardised targets.
    # The variance between groups and among repeated rows, if the likelihood does not already include it.
    added_variance: PerOutput | None = None
    n_draws: int | None = None  # The number of draws that a prediction needs, if that is below the default.
    notes: Notes = field(default_factory=Notes)
    weighting: Weighting = field(default_factory=Weighting)
    n_rows: int | None = None  # The number of rows that the model has learnt from.
    held_out_unit: Literal["rows", "groups", "later rows"] | None = None  # What was held out to calibrate the model.
    average: PerOutput | None = None  # The mean prediction for the training rows, if `known_rows` are not those rows.
    holds_rows: bool = True  # Whether the model itself contains training rows.
    set_thresholds: Float[np.ndarray, " levels"] | None = None  # See `class_sets`.
    class_thresholds: Float[np.ndarray, "classes levels"] | None = None  # See `per_class_sets`.
    failures: Posterior | None = None  # The classifier of where simulator runs fail. See `probit_gp`.
    study: Study | None = None  # The settings of the study, for a model from `suggest --save`.
    predictor: Predictor = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "predictor", Predictor(self.model, self.n_draws))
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
        """The number of the last layer's inducing points, or for the default model of one member's pseudo-inputs."""
        if hasattr(lead := lead_of(self.model), "signal"):
            return lead.signal.inducing.shape[-2]
        if hasattr(self.model, "n_points"):  # The default model of an earlier release.
            return self.model.n_points
        return max((len(member.points) for member in find_parts(Member, lead)), default=None)

    @property
    def is_autoregressive(self) -> bool:
        return hasattr(self.model, "order")

    @property
    def latent_scale(self) -> TargetScale:
        """The conversion of f from the model's scale to the user's units."""
        if isinstance(self.model.likelihood, CountLikelihood):
            return TargetScale.shifted(np.array(self.model.likelihood.rate.log))
        if isinstance(self.targets, Labels):
            return TargetScale.shifted(np.zeros(1))
        if isinstance(link := self.model.likelihood, Linked) and self.targets.scale.wraps_at is None:
            return TargetScale(np.array([link.centre]), np.array([link.unit]), np.zeros(1))
        return replace(self.targets.scale, step=None)

    @property
    def hidden_features(self) -> Bool[np.ndarray, " width"]:
        """Whether each feature acts only in a way that the user declared, such as a monotone effect.

        These features are ignored when an empty cell is filled in.
        """
        offsets = getattr(self.model, "offsets", None)
        return offsets.visible == 0 if offsets else np.zeros(self.inputs.width, bool)

    def completions(self, x: Rows) -> Float[np.ndarray, "rows completions width"]:
        """Return several plausible versions of each row, with its empty cells filled in."""
        return self.compared_rows.completions(x, self.hidden_features)

    def encode(self, X: Any) -> Rows:
        """Encode new rows, and warn if they are unlike the training rows. NaN marks an empty cell to average over."""
        if self.known_rows is None:
            return self.inputs.transform(X)
        # An autoregressive model of an earlier release was not calibrated, and fills a gap with its column's mean.
        keeps_gaps = not self.is_autoregressive or self.held_out_unit is not None
        x = self.inputs.transform(X, keep_gaps=keeps_gaps)
        self.known_rows.warn_of_unlike_rows(x, self.inputs, X)
        return self.known_rows.with_gaps(x) if keeps_gaps else x

    @property
    def compared_rows(self) -> KnownRows:
        """The points that resemble the training rows, with which new rows are compared and explained."""
        if self.known_rows is None:
            needs = "This needs a sample of inputs like the training rows"
            if self.inputs.image_shape:
                raise InputError(f"{needs}, and a model of images keeps none. It works only for models of tables.")
            raise InputError(f"{needs}, and an earlier version saved this model without one. Fit it again.")
        return self.known_rows

    def novelty(self, x: Rows) -> Float[np.ndarray, " rows"]:
        return self.compared_rows.novelty(x)

    def held_out_distribution(self, held_out: HeldOut, places: Int[np.ndarray, " rows"]) -> PredictiveDistribution:
        """Return the held-out predictions at the indices `places` of `held_out`, in the user's units."""
        mixture = self.held_out_mixture(held_out, places)
        return PredictiveDistribution([slice(0, len(places))], lambda block: mixture, self.numbers.scale)

    def held_out_mixture(self, held_out: HeldOut, places: Int[np.ndarray, " rows"]) -> Mixture:
        """Return the held-out predictions at the indices `places` of `held_out`, on the model's scale."""
        df = getattr(self.model.likelihood, "df", np.full(1, np.inf))
        assert held_out.squared_scale is not None
        centre, heavy = held_out.centre[places, :, None], held_out.squared_scale[places, :, None]
        if isinstance(link := self.model.likelihood, Linked) and isinstance(link, NumberLikelihood):
            return link.predict(
                centre, heavy, np.zeros((1, 1)) if self.added_variance is None else self.added_variance[None]
            )
        if isinstance(link, MultimodalErrors):
            return link.predict(centre, heavy, self.known_variance(len(places)))
        if isinstance(link, ShapedErrors):
            return link.around(centre, heavy[..., 0], self.known_variance(len(places)))
        return NormalMixture(centre, 0 * centre, heavy, *student_scales(df))

    def mixture(self, x: Rows, known: Cells, latent: bool = False, predictor: Predictor | None = None) -> Mixture:
        """Predict a block of rows without empty cells, on the model's scale.

        `known` holds the variances of their known measurement errors. With `latent`, the prediction is of f and not y.
        """
        (mean, variance), likelihood = (predictor or self.predictor).marginals(x), self.model.likelihood
        if latent:
            return likelihood.latent(mean, variance, known.shape[1])
        if (curve := self.numbers.scale.shifted_log) is not None and known.any():
            # On a log scale, an error of a given size in the user's units is smaller where the prediction is larger.
            known = known / curve.slope(mean[:, : known.shape[1]].mean(axis=2)) ** 2
        assert isinstance(likelihood, NumberLikelihood)
        return likelihood.predict(mean, variance, known if self.added_variance is None else known + self.added_variance)

    def _mixture(self, x: Rows, known: Cells, latent: bool, block: slice) -> Mixture:
        """Predict one block of rows, averaging over the possible values of any empty cells."""
        predict = partial(self.mixture, latent=latent)
        if self.known_rows is None:
            return predict(x[block], known[block])
        return mixture_over_gaps(predict, x[block], known[block], self.completions)

    def distribution(
        self, x: Rows, latent: bool = False, noise_std: Any = None, known: Any = None
    ) -> PredictiveDistribution:
        """Return the predictive distribution of y, or with `latent` of f, in the user's units.

        `noise_std` is each measurement's known error, and `known` holds any targets given to an autoregressive model.
        """
        names, scale = self.targets.names, self.latent_scale if latent else self.numbers.scale
        if self.is_autoregressive:
            from stratagp.models.chains import Chain  # It imports JAX.

            given = scale.to_model(read_known(known, len(x), names))
            predicted = Chain(self.predictor).distribution(x, given, scale, self.completions)
        else:
            mixture_of = partial(self._mixture, x, self.known_variance(len(x), noise_std), latent)
            predicted = PredictiveDistribution(self.predictor.mixture_blocks(x), mixture_of, scale)
        predicted.align = partial(frame_in_order, names)
        return predicted

    def known_variance(self, n_rows: int, noise_std: Any = None) -> Cells:
        """Return the variances of new measurements' known errors, in the standardised units."""
        shape, scale = (n_rows, len(self.targets.names)), self.numbers.scale
        variance = (
            scale.usual_known_variance if noise_std is None else (read_noise(noise_std, shape) / scale.scale) ** 2
        )
        return np.broadcast_to(variance, shape)

    def probabilities(self, x: Rows) -> Float[np.ndarray, "rows classes"]:
        """Return a classifier's probabilities, averaged over the possible values of any empty cells."""
        predict = self.predictor.probabilities
        return predict(x) if self.known_rows is None else mean_over_gaps(predict, x, self.completions)

    def chance_of_failure(self, x: Rows) -> Float[np.ndarray, " rows"]:
        """Return the probability that a simulator's run at each row fails, which is zero if no run has failed."""
        gp = self.failures and self.failures.prepare()

        def predict(rows: Rows) -> Cells:
            return 0.0 - np.expm1(by_blocks(partial(log_chance_against, gp), rows))[:, None]

        return (predict(x) if self.known_rows is None else mean_over_gaps(predict, x, self.completions))[:, 0]

    def means(self, x: Rows) -> Float[np.ndarray, "rows outputs"]:
        """Return the predicted means in the user's units, or a classifier's probabilities."""
        is_classifier = isinstance(self.targets, Labels)
        return self.probabilities(x) if is_classifier else self.distribution(x).mean.reshape(len(x), -1)

    def with_few_draws(self) -> "FittedModel":
        """Return a copy that uses only two draws, for computing very many means quickly.

        A model that is built from layers, or that needs no base samples, is returned unchanged.
        """
        return replace(self, n_draws=2) if self.model.only_numpy and self.model.noise_width else self

    def point_predictions(self, x: Rows, predictor: Predictor | None = None) -> Float[np.ndarray, "rows outputs"]:
        """Return the predicted means of the standardised targets, or a classifier's probabilities."""
        predictor = predictor or self.predictor
        if isinstance(self.targets, Labels):
            return predictor.probabilities(x)
        return predictor.distribution(x, n_outputs=len(self.targets.names)).mean.reshape(len(x), -1)
