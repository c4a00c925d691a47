"""The default model of formats 2 and 3: a main GP, called the lead, whose mean is blended with those of other GPs."""

from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.common.messages import counted
from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.arrays import BaseSamples, Inputs, Outputs, row_blocks
from stratagp.core.parameters import Part, find_parts, map_parts, replace, to_numpy
from stratagp.core.parts import static_field
from stratagp.core.quadrature import quasi_normals
from stratagp.gp.cliff import Cliff
from stratagp.gp.deep.clock import Clock
from stratagp.gp.hidden import HiddenLayer
from stratagp.legacy.experts import ComponentOfExperts, LocalExperts
from stratagp.legacy.views import ForecastView, NumberLevels, View
from stratagp.likelihoods import Softmax
from stratagp.likelihoods.classes import softening
from stratagp.likelihoods.mixtures import total_variance
from stratagp.models.base import ByDraw, Model
from stratagp.models.collapsed import CollapsedGP
from stratagp.models.functions import draws_of
from stratagp.models.modes import Functions
from stratagp.models.offsets import Offsets
from stratagp.models.predictor import Predictor
from stratagp.models.stack import Stack

if TYPE_CHECKING:
    from stratagp.layers import GPLayer
    from stratagp.models.deep import DeepGP

Covariances = Float[np.ndarray, "outputs rows rows"]
Means = Float[np.ndarray, "rows outputs components"]
# `far_weights` take over fully at this many standard deviations outside the range of the training rows.
_HANDOVER = 0.5
# The lead predicts in blocks of this size, so that its largest array fits in the CPU's cache.
_FLOATS_PER_BLOCK = 2**18


class Departures(NamedTuple):
    """How the blended prediction differs from that of the main GP, the `lead` of a `BlendedStack`."""

    shift: Cells  # The blend's mean minus the lead's.
    # Extra variation, as loadings on independent standard normals.
    disagreement: Float[np.ndarray, "rows outputs directions"]

    @classmethod
    def of(cls, weights: Float[np.ndarray, "*rows outputs components"], means: Means) -> Self:
        """Blend the components' means, of which the lead's is the first, and measure how they disagree."""
        blend = np.sum(weights * means, axis=2, keepdims=True)
        return cls(blend[..., 0] - means[..., 0], np.sqrt(weights) * (means - blend))

    def applied_to(self, mean: ByDraw, variance: ByDraw) -> tuple[ByDraw, ByDraw]:
        """Turn the lead's means and variances of f into the blend's. Those of any noise GP are unchanged."""
        rest = ((0, 0), (0, mean.shape[1] - self.shift.shape[1]))
        added = np.sum(self.disagreement**2, axis=2)
        return mean + np.pad(self.shift, rest)[..., None], variance + np.pad(added, rest)[..., None]


class Ceiling(Part):
    """A soft limit on the mean of rows far from the data, for a target that is modelled on a log scale.

    Without it, an error in an extrapolated trend would grow exponentially in the target's own units.
    """

    level: PerOutput  # The limit, on the model's scale.
    side: PerOutput  # 1 for an upper limit, -1 for a lower one, and 0 for a target without a logarithm.
    share: PerOutput  # The share of the excess over `level` that is removed.

    def pull(self, mean: Cells) -> Cells:
        """Return the correction to add to the mean."""
        return -self.side * self.share * np.maximum(self.side * (mean - self.level), 0)


def noise_inputs(x: Rows, mean: ByDraw, variance: ByDraw) -> Rows:
    """Return the noise GP's inputs: the squashed features, and the prediction's mean and log variance."""
    uncertainty = np.log(total_variance(mean, variance) + 1e-4)
    # The last two are scaled up with the number of features, or in a wide table they would hardly affect distances.
    emphasis = max(x.shape[1] / 4, 1) ** 0.5
    return np.hstack([x / np.hypot(1, x / 4), emphasis * mean.mean(axis=2), emphasis / 2 * uncertainty])


def _covariance(component: ComponentOfExperts, x: Rows) -> Float[np.ndarray, "rows rows"]:
    """Return the covariance of a component's last layer, plus that between the draws of its hidden layer."""
    means, _, factor = component.given_side(x)
    within = np.sqrt(np.outer(factor, factor)) * component.last.covariance(x, x)
    return within + np.cov(means[..., 0], rowvar=False, bias=True)


def _in_words(component: "CollapsedGP | DeepGP | LocalExperts") -> str:
    """Describe a component for the summary. The one that memorises the labels of repeated rows has no description."""
    if not isinstance(component, CollapsedGP | LocalExperts):
        layers = counted(len(component.gp_layers) - component.likelihood.has_noise_gp, "layer")
        return f"sparse GP of {layers}, with {counted(len(component.signal.inducing), 'inducing point')} in the last"
    for view in find_parts(View, component):
        n_units = sum(len(layer.offsets) for layer in find_parts(HiddenLayer, component)[:1])
        depth = f"deep GP with {n_units} hidden units" if n_units else "GP"
        return "linear model" if view.kind == "linear" else f"{depth} on the {view.kind} view"
    return ""


# Programs may check that the default model is an instance of `Stack`, also when it comes from an old file.
@Stack.register
class BlendedStack(Model):
    """A blend of GPs: the distribution of the main one, `lead`, shifted to a weighted mean of all their means."""

    only_numpy: ClassVar[bool] = True

    lead: "CollapsedGP | DeepGP"
    others: tuple[LocalExperts, ...]  # A component with a single output serves every output for which it has a weight.
    weights: Float[np.ndarray, "outputs 1+others"]
    far_weights: Float[np.ndarray, "outputs 1+others"]  # The weights for rows outside `extent`.
    extent: Float[np.ndarray, "2 width"]  # Each feature's least and greatest value in training.
    noise: "GPLayer | None" = None  # Its inputs come from `noise_inputs`.
    ceiling: Ceiling | None = None
    tested_variance: PerOutput | None = None  # The largest variance that the lead predicted for held-out rows.
    dtype: str = static_field(default="float64")  # The precision of the costly part of a prediction.
    offsets: Offsets | None = None

    @property
    def noise_width(self) -> int:
        return self.lead.noise_width

    @property
    def floats_per_row(self) -> int:
        # This is small so that blocks are long. Each component splits them further, and experts need many rows per
        # call.
        return len(self.weights)

    @property
    def n_points(self) -> int | None:
        """The number of the lead's pseudo-inputs."""
        return max((len(experts.x) for experts in find_parts(LocalExperts, self.lead)), default=None)

    @property
    def coded_features(self) -> set[int]:
        """The numeric features that are treated as codes, with a separate effect for each value."""
        return {levels.feature for levels in find_parts(NumberLevels, self)}

    @property
    def clocks(self) -> list[Clock]:
        """The trend and seasonal terms of a model that forecasts."""
        views = find_parts(ForecastView, self)
        return [Clock(np.array([v.time]), v.periods, v.orders, v.shape, v.shocks, v.places) for v in views]

    @property
    def shares_in_words(self) -> str:
        """A description of each kind of component and its share of the mean, averaged over the outputs."""
        totals: dict[str, float] = {}
        for component, weight in zip((self.lead, *self.others), self.weights.mean(axis=0), strict=True):
            if name := _in_words(component):
                totals[name] = totals.get(name, 0) + weight
        return "; ".join(f"{total / sum(totals.values()):.0%} {name}" for name, total in totals.items() if total)

    def signal_variance(self) -> Float[np.ndarray, ""]:
        return self.lead.signal_variance()

    def prepare(self) -> Self:
        lead = self.lead
        return replace(
            self,
            lead=map_parts(LocalExperts, lambda experts: experts.prepare(self.dtype), lead.prepare(self.dtype))
            if isinstance(lead, CollapsedGP)
            else to_numpy(lead.for_prediction(), self.dtype),
            others=tuple(other.prepare(self.dtype) for other in self.others),
            noise=self.noise and to_numpy(self.noise.diagonalised(), self.dtype),
        )

    def _of_lead(self, x: Inputs, base_samples: BaseSamples) -> tuple[ByDraw, ByDraw]:
        """Return the lead's means and variances for each draw, in float64."""
        if not isinstance(self.lead, CollapsedGP):
            x, base_samples = x.astype(self.dtype), base_samples.astype(self.dtype)
        blocks = row_blocks(len(x), max(_FLOATS_PER_BLOCK // (len(base_samples) * self.lead.floats_per_row), 16))
        parts = [self.lead.marginals_by_draw(x[block], base_samples) for block in blocks]
        mean, variance = (np.concatenate(each).astype(np.float64) for each in zip(*parts, strict=True))
        return mean, variance

    def _departures(self, x: Inputs, mean: ByDraw, variance: ByDraw) -> Departures:
        """Compute how the blend differs from the lead, given the lead's means and variances."""
        (low, high), are_logits = self.extent, isinstance(self.likelihood, Softmax)
        beyond = np.clip(np.max(np.maximum(low - x, x - high), axis=1) / _HANDOVER, 0, 1)[:, None, None]
        centre = mean[:, : len(self.weights)].mean(axis=2)
        spread = total_variance(mean, variance)
        # The other components' logits already allow for their uncertainty. Scale them up, to cancel the flattening that
        # the main GP's variance will cause.
        gain = softening(spread) if are_logits else 1.0
        means = np.stack(np.broadcast_arrays(centre, *(gain * other(x) for other in self.others)), axis=2)
        shift, disagreement = Departures.of(self.weights + beyond * (self.far_weights - self.weights), means)
        # No held-out row tested the model outside the training range, so the variance there is doubled.
        own = spread[:, : len(self.weights), None]
        untested = beyond * own
        if self.tested_variance is not None:
            # The variance is also raised where it exceeds any seen on held-out rows, as between the points of a grid.
            untested = np.maximum(untested, (own - self.tested_variance[:, None]) / 2)
        if self.ceiling:
            shift = shift + beyond[..., 0] * self.ceiling.pull(centre + shift)
        return Departures(shift, (not are_logits) * np.concatenate([disagreement, np.sqrt(untested)], axis=2))

    def departures(self, x: Inputs, base_samples: BaseSamples) -> Departures:
        """Return the mean shift and the extra variation that blending adds to the prediction of `self.lead` at x."""
        return self._departures(x, *self._of_lead(x, base_samples))

    def seen(self, x: Inputs) -> Inputs:
        """Return the rows as the components see them, with zero in the features that only `self.offsets` uses."""
        return x * self.offsets.visible if self.offsets else x

    def marginals_by_draw(self, x: Inputs, base_samples: BaseSamples) -> tuple[ByDraw, ByDraw]:
        of_lead = self._of_lead(seen := self.seen(x), base_samples)
        mean, variance = moments = self._departures(seen, *of_lead).applied_to(*of_lead)
        if self.noise is not None:
            inputs = noise_inputs(x if self.offsets and self.offsets.noise_sees_all else seen, *moments)
            pairs = zip(moments, self.noise.marginals(inputs.astype(self.dtype)), strict=True)
            mean, variance = (np.concatenate(np.broadcast_arrays(f, g[..., None]), axis=1) for f, g in pairs)
        if self.offsets is None:
            return mean, variance
        return self.offsets.applied_to(x, mean, variance, quasi_normals(len(base_samples), 1, stream=2)[:, 0])

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        mean, variance = self.marginals_by_draw(x, base_samples[:1])
        return mean[..., 0], variance[..., 0]

    def blended_covariance(self, x: Rows, of_lead: Covariances | None, predictor: Predictor) -> Covariances | None:
        """Return the covariance of f between rows, or None if it must be estimated from function draws.

        `of_lead` is the covariance of a lead that is a sparse deep GP.
        """
        components = find_parts(ComponentOfExperts, self.lead)
        if components and all(each.draws for each in components) and not find_parts(Cliff, self.lead):
            of_lead = np.stack([_covariance(component, x) for component in components])
        if of_lead is None or self.offsets:
            return None
        disagreement = predictor.run(BlendedStack.departures, x, predictor.base_samples)[1].transpose(1, 0, 2)
        return of_lead + disagreement @ disagreement.mT

    def function_draws(self, count: int, seed: int) -> Functions:
        """Draw functions from the lead, shift them to the blend's mean, and add the components' disagreement."""
        predictor = Predictor(replace(self, dtype="float64"))
        if isinstance(self.lead, CollapsedGP):
            of_lead = self.lead.function_draws(count, seed)
        else:
            of_lead = draws_of(replace(self.lead, likelihood=None), count, seed).values
        normals = np.random.default_rng([seed, 1]).normal(size=(count, len(self.weights), self.weights.shape[1] + 1))
        added = self.offsets.function_draws(count, seed) if self.offsets else lambda x: 0.0

        def of_rows(x: Rows) -> Float[np.ndarray, "draws rows outputs"]:
            shift, disagreement = predictor.run(BlendedStack.departures, seen := self.seen(x), predictor.base_samples)
            f = of_lead(seen) + shift + np.einsum("rok,dok->dro", disagreement, normals)
            return self.likelihood.in_targets(f + added(x))

        return of_rows
