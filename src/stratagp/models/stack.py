"""The default model: for each target, a few deep GPs with equal weights. See docs/mathematics.md."""

from itertools import groupby
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from stratagp.common.shapes import Rows
from stratagp.core.arrays import BaseSamples, Inputs, Outputs
from stratagp.core.parameters import Part, replace
from stratagp.core.parts import map_leaves
from stratagp.gp.cliff import Cliff
from stratagp.gp.deep.columns import Columns
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.serving import Marginals, ReadyMembers
from stratagp.likelihoods.shaped import TemperedSoftmax
from stratagp.models.base import ByDraw, Model
from stratagp.models.modes import Functions, Modes
from stratagp.models.offsets import Offsets

# The two sides of a cliff have unequal probabilities. Their mixture is represented by this many equal draws.
_CLIFF_DRAWS = 32


class Draws(NamedTuple):
    """The prediction of one target's members: an equally weighted mixture of normals for f, and the noise around f."""

    mean: ByDraw
    variance: ByDraw
    noise: Float[np.ndarray, "rows 1 1"]


class Committee(Part):
    """The members for one numeric target, or for all classes. With a `cliff`, a row's side of it is one more input."""

    columns: Columns
    members: tuple[Member, ...]
    cliff: Cliff | None = None
    # The variance of f between the levels of each of `columns.indicators`. It is added for a new level.
    level_variances: Float[np.ndarray, "categories 1"] | None = None
    shared_variance: float = 0.0  # The variance of the groups' mean offset, which all rows share.
    prepared: tuple[ReadyMembers, ...] | None = None  # The members' precomputed matrices, which no file stores.

    def prepare(self) -> Self:
        """Return the committee with all work done that does not depend on new rows."""
        if self.prepared:
            return self
        alike = groupby(self.members, lambda each: (len(each.held) > 1, map_leaves(np.shape, each.weights)))
        prepared = tuple(ReadyMembers.of([*members], self.columns) for _, members in alike)
        cliff = self.cliff and replace(self.cliff, latent=self.cliff.latent.prepare())
        return replace(self, prepared=prepared, cliff=cliff)

    def _sides(self, x: Rows) -> list[Rows]:
        return [x] if self.cliff is None else [np.hstack([x, np.full((len(x), 1), side)]) for side in (-1.0, 1.0)]

    def by_member(self, x: Rows) -> Marginals:
        """Return each member's prediction, along a first axis, for rows whose side of any cliff is given."""
        basis = self.columns(x)
        parts = [members(basis) for members in self.prepare().prepared or ()]
        mean, variance, noise = map(np.concatenate, zip(*parts, strict=True))
        if self.level_variances is not None:
            # A new level is encoded as all zeros.
            variance = variance + (x**2 @ self.columns.indicators == 0).astype(x.dtype) @ self.level_variances
        return Marginals(mean, variance + self.shared_variance, noise)

    def with_level_variances(self) -> Self:
        """Measure `level_variances`, by the change in the mean when points swap their levels."""
        if not self.columns.indicators.size:
            return self
        member, points = ReadyMembers.of(self.members[:1], self.columns), self.members[0].points[:128]
        swapped = [np.where(own, np.roll(points, 1, axis=0), points) for own in self.columns.indicators.T]
        means = member(self.columns(np.vstack([points, *swapped]))).mean.reshape(len(swapped) + 1, -1)
        return replace(self, level_variances=np.mean((means[1:] - means[0]) ** 2, axis=1, keepdims=True) / 2)

    def draws(self, x: Rows, count: int) -> Draws:
        """Return the prediction as `count` equally weighted draws. If there is no cliff, each can be one member."""
        sides = [self.by_member(rows) for rows in self._sides(x)]
        chances = [np.ones(len(x))] if self.cliff is None else ndtr(self.cliff.scores(x)[0] * np.array([[-1], [1]]))
        noise = np.sum(np.stack(chances)[..., None] * np.stack([side.noise.mean(axis=0) for side in sides]), axis=0)
        mean, variance = sides[0].mean, sides[0].variance + 0 * sides[0].mean
        if count != len(self.members) or self.cliff:
            parts = [
                Modes(*np.broadcast_arrays(chance[:, None] / len(self.members), side.mean, side.variance))
                for chance, side in zip(chances, sides, strict=True)
            ]
            mean, variance = Modes.joined(parts, np.ones(len(parts))).as_draws(count)
        return Draws(mean.transpose(1, 2, 0), variance.transpose(1, 2, 0), noise[..., None])

    def covariance(self, x: Rows) -> Float[np.ndarray, "rows rows"]:
        """Return the covariance of one target's f: that within each member, and that between them."""
        means, variances, _ = self.by_member(x)
        scaled = [
            np.sqrt(variance - self.shared_variance) * member.error_features(self.columns, [place])(self.columns(x))
            for place, (member, variance) in enumerate(zip(self.members, variances, strict=True))
        ]
        features = np.hstack([*scaled, *(means - means.mean(axis=0))])
        return features @ features.T / len(self.members) + self.shared_variance

    def function_draws(self, count: int, seed: list[int]) -> Functions:
        """Return whole functions. Draw i comes from member i modulo their number, and does not depend on `count`."""
        n_outputs, used = self.members[0].coefficients.shape[2], self.members[:count]
        features = [member.error_features(self.columns, [*seed, place]) for place, member in enumerate(used)]
        moves = self.cliff and self.cliff.latent.deviations(count, np.random.default_rng([*seed, len(self.members)]))

        shared = np.random.default_rng([*seed, len(self.members), 1]).normal(size=(count, 1))

        def given_side(x: Rows) -> Float[np.ndarray, "draws rows outputs"]:
            (means, variances, _), values = self.by_member(x), np.empty((count, len(x), n_outputs))
            for place, of_basis in enumerate(features):
                own = values[place :: len(self.members)]
                errors = np.sqrt(variances[place] - self.shared_variance) * of_basis(self.columns(x))
                weights = np.random.default_rng([*seed, place, 2]).normal(size=(len(own), n_outputs, errors.shape[1]))
                own[:] = means[place] + (weights @ errors.T).mT
            return values + np.sqrt(self.shared_variance) * shared[..., None]

        def of_rows(x: Rows) -> Float[np.ndarray, "draws rows outputs"]:
            if not (self.cliff and moves):
                return given_side(x)
            scores, std = self.cliff.scores(x)
            return np.where((scores + moves(x) / std < 0)[..., None], *map(given_side, self._sides(x)))

        return of_rows


class Stack(Model):
    """A committee of deep GPs for each numeric target, or one for all classes, under a calibrated likelihood."""

    only_numpy: ClassVar[bool] = True
    # Blocks are large, so that each expert gets enough rows to be worth a call.
    block_rows: ClassVar[int] = 8192

    committees: tuple[Committee, ...]
    offsets: Offsets | None = None

    @property
    def noise_width(self) -> int:
        return 0

    @property
    def floats_per_row(self) -> int:
        return 1  # The experts split the rows into small tiles themselves.

    def signal_variance(self) -> Float[np.ndarray, ""]:
        return np.ones(())

    def prepare(self) -> Self:
        return replace(self, committees=tuple(committee.prepare() for committee in self.committees))

    def single_members(self) -> list[Self]:
        """Return a model for each member, which predicts with it alone. Together, their draws are this model's."""
        each = ([replace(own, members=(member,), prepared=None) for member in own.members] for own in self.committees)
        return [replace(self, committees=committees) for committees in zip(*each, strict=True)]

    def seen(self, x: Inputs) -> Inputs:
        """Return the rows as the members get them, with zeros for monotone inputs and for an exposure or trials."""
        return x * self.offsets.visible if self.offsets else x

    def marginals_by_draw(self, x: Inputs, base_samples: BaseSamples) -> tuple[ByDraw, ByDraw]:
        """Return the mean and the variance of f in each of the model's own draws. It needs no base samples."""
        count = max(_CLIFF_DRAWS if each.cliff else len(each.members) for each in self.committees)
        parts = [committee.draws(self.seen(x), count) for committee in self.committees]
        mean, variance, noise = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        if mean.shape[1] > len(self.committees):
            # Classes take the mean of the members' logits, which is better calibrated than the mean of their
            # probabilities.
            return mean.mean(axis=2, keepdims=True), (variance.mean(axis=2) + mean.var(axis=2))[..., None]
        if self.likelihood.has_noise_gp:
            mean = np.concatenate([mean, np.log(noise) + np.zeros(count)], axis=1)
            variance = np.concatenate([variance, 0 * variance], axis=1)
        if self.offsets is None:
            return mean, variance
        return self.offsets.applied_to(x, mean, variance, ndtri((np.arange(count) + 0.5) / count))

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        mean, variance = self.marginals_by_draw(x, base_samples)
        return mean.mean(axis=2), variance.mean(axis=2) + mean.var(axis=2)

    def covariance(self, x: Rows) -> Float[np.ndarray, "outputs rows rows"] | None:
        """Return the covariance of f between the rows, or None if only draws can give it."""
        if self.offsets or any(committee.cliff for committee in self.committees):
            return None
        return np.stack([committee.covariance(x) for committee in self.prepare().committees])

    def function_draws(self, count: int, seed: int) -> Functions:
        ready = self.prepare()
        drawn = [each.function_draws(count, [seed, place]) for place, each in enumerate(ready.committees)]
        added = self.offsets.function_draws(count, seed) if self.offsets else lambda x: 0.0

        def of_rows(x: Rows) -> Float[np.ndarray, "draws rows outputs"]:
            f = np.dstack([draws(self.seen(x)) for draws in drawn]) + added(x)
            if isinstance(self.likelihood, TemperedSoftmax):
                return f + self.likelihood.sharpening(*ready.marginals(x, np.zeros((1, 0))))
            return self.likelihood.in_targets(f)

        return of_rows
