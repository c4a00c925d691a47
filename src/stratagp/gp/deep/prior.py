"""The deep GP's prior: a base size for each array of weights, and its learnt scales. See docs/mathematics.md."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.gp.deep.columns import Columns
from stratagp.gp.deep.weights import Block, Scale

Blocks = dict[str, Block]

_EMBEDDING_WIDTH = 4


class Sizes(NamedTuple):
    """The prior's constants that differ between regression and classification. Variances are shares of the target's."""

    column_std: float  # the prior std of the log of each column's own factor on a lengthscale
    warp: float  # the prior std of a column's GP, which warps that column
    # The prior std of the log of each ramp's own factor in that GP. Above zero, one ramp can grow into a threshold.
    warp_step_std: float
    ramp_std: float  # the same in the last layer's kernel
    mean: float  # the prior std of the hidden layer's output for the mean
    head_slopes: float  # the prior std of the linear part of its outputs for the noise and the amplitude
    linear: float  # the prior std of the last layer's linear term
    step_variance: float
    noise: float
    least_noise: float
    gain: float  # the factor by which the last layer's output is multiplied to give f


NUMBER = Sizes(0.5, 0.5, 0.0, 0.2, 0.5, 1.0, 0.3, 0.2, 0.1, 2e-5, 1.0)
# A class label holds less information than a number. So the columns' scales are kept more alike, and the noise has a
# floor.
CLASSES = Sizes(0.4, 1.0, 0.8, 0.4, 2.0, 0.0, 0.0, 0.6, 0.4, 0.2, 4.0)


@dataclass(frozen=True)
class Architecture:
    """The facts about the table and the model from which the prior is built."""

    columns: Columns
    n_rows: int
    class_shares: Float[np.ndarray, " classes"] | None  # None for a number
    hidden_widths: Sequence[int]
    ard: bool = True  # whether each column has lengthscales of its own
    has_groups: bool = False
    is_noise_constant: bool = False
    # whether each linear feature has one value in nearly all rows, as a rare flag or level does
    is_rare: Bool[np.ndarray, " linear"] | bool = False

    def blocks(self) -> Blocks:
        """Return the prior of every block of weights, by the names that `layers` and `kernel` use."""
        blocks = self._column_layer() | self._noise_by_column() | self._last_layer()
        for layer in range(len(self.hidden_widths)):
            blocks |= self._hidden_layer(layer)
        return blocks

    @property
    def starts(self) -> list[dict[Hashable, float]]:
        """The log scales from which training may start: the base sizes, and for a regression three sets with a trend.

        Those three have a stronger linear term, since training would not find a strong trend from the base sizes.
        """
        if self.class_shares is not None:
            return [{}]
        little_else: dict[Hashable, float] = {"smooth_variance": -2.0, "step_variance": -3.0, "warps": -1.0}
        trends = (1.5, -2.0), (4.0, -1.0), (6.0, -1.0)
        return [{}, *(little_else | {"linear": linear, "noise": noise} for linear, noise in trends)]

    @property
    def _sizes(self) -> Sizes:
        return NUMBER if self.class_shares is None else CLASSES

    @property
    def _n_outputs(self) -> int:
        return 1 if self.class_shares is None else len(self.class_shares)

    @property
    def _n_ramps(self) -> int:
        """The number of ramps for each numeric column. A wide table gets fewer, since they dominate a step's cost."""
        return int(np.clip(384 // max(len(self.columns.numbers), 1), 2, 12))

    @property
    def _sources(self) -> Int[np.ndarray, " outputs"]:
        """The index of the input column behind each output of the column layer. All embeddings share one last index."""
        sources = self.columns.sources
        return np.r_[sources, np.full(_EMBEDDING_WIDTH * bool(self.columns.embedded), sources.max() + 1)]

    @property
    def _per_column(self) -> float:
        """The factor that keeps a sum over the columns at a variance of about 1."""
        return (self.columns.sources.max() + 1.0) ** -0.5

    @property
    def _rows_per_column(self) -> float:
        """The number of training rows for each input column."""
        return self.n_rows * self._per_column**2

    @property
    def _shrinkage(self) -> float:
        """The factor on the prior std of the weights of rare features and of the noise's ramps.

        It is below 1 with under 20 rows for each column, where those weights would overfit.
        """
        return min(self._rows_per_column / 20, 1)

    def _freedom(self, rows_per_column: float = 1.25) -> float:
        """Return the factor on the prior std of each column's own scale. It is below 1 if there are few rows per
        column.

        The scales are point estimates. With fewer than `rows_per_column` rows for each column, they would overfit the
        noise.
        """
        return self.ard * float(np.clip(self._rows_per_column / rows_per_column, 0.2, 1))

    def _column_layer(self) -> Blocks:
        n_numbers, levels, n_ramps = len(self.columns.numbers), self.columns.level_sources, self._n_ramps
        each_step = np.arange(n_numbers * n_ramps).reshape(n_numbers, n_ramps)
        warp_scales = (
            Scale("warps", 2.0),
            Scale("each warp", 0.7, each_step // n_ramps),
            Scale("each step of a warp", self._sizes.warp_step_std, each_step),
        )
        # A level adds to the mean directly, and has an embedding that later layers see. Each has a scale of its own.
        is_embedding = np.arange(self._n_outputs + len(self._sources) - len(self.columns.sources)) >= self._n_outputs
        level_scale = Scale("levels", 1.5, 2 * levels[:, None] + is_embedding)
        return {
            "to_ranks": Block((1, n_numbers), 0.5, first_std=0.0),
            "warps": Block((n_numbers, n_ramps), (6 / n_ramps) ** 0.5 * self._sizes.warp, warp_scales, first_std=0.3),
            "embeddings": Block((len(levels), len(is_embedding)), 0.3, (level_scale,), first_std=0.1),
        }

    def _noise_by_column(self) -> Blocks:
        """Return the prior of one GP for each numeric column, whose sum adds to a regression's log noise variance.

        On a small table, the hidden layer's Fourier features stay near their prior, so its log noise is nearly linear
        in each column. These GPs are sums of fixed ramps, so few rows can teach them noise that rises and falls again.
        """
        n_numbers, n_ramps = len(self.columns.numbers), self._n_ramps
        if self.class_shares is not None or self.is_noise_constant or not self.hidden_widths or not n_numbers:
            return {}
        number = np.arange(n_numbers).repeat(n_ramps)[:, None]
        usual = self._shrinkage * (6 / n_ramps) ** 0.5 * self._per_column * self.columns.is_timeless[number]
        scales = Scale("noise ramps", 3.0), Scale("each number's noise ramps", 0.7, number)
        return {"noise_ramps": Block(number.shape, usual, scales, first_std=0.0)}

    def _hidden_layer(self, layer: int) -> Blocks:
        """Return the prior of a hidden layer.

        Its outputs are the mean, the noise and the amplitude of the last layer, and the hidden units. Only the last
        hidden layer uses the first three.
        """
        sizes, width, sources = self._sizes, self.hidden_widths[layer], self._sources
        n_earlier, is_last = self.hidden_widths[layer - 1] if layer else 0, layer == len(self.hidden_widths) - 1
        # A hidden function of the time could not be trusted beyond the last row.
        is_seen = np.pad(self.columns.is_timeless, (0, len(sources) - len(self.columns.sources)), constant_values=True)
        per_input = np.r_[self._per_column * is_seen, np.ones(n_earlier)][:, None]
        each_input = np.r_[sources, np.full(n_earlier, sources.max() + 1)][:, None]
        relevance = Scale(("relevance", layer), self._freedom() * sizes.column_std, each_input)

        # Each Fourier feature has a frequency for each input. A table with few rows per column cannot determine many.
        n_waves = int(np.clip(32 * self.n_rows // len(sources), 8, 64))
        counts, of_units = [self._n_outputs, 1, 1, width], 0.3 / width**0.5
        is_used = np.array([is_last, is_last and not self.is_noise_constant, is_last, True])
        of_waves = np.repeat(is_used * [sizes.mean, 1.0, 1.0, of_units], counts)
        of_slopes = np.repeat(is_used * [sizes.mean / 2, sizes.head_slopes, sizes.head_slopes, of_units], counts)
        kinds, first_stds = np.repeat([0, 1, 1, 2], counts), np.repeat([0.0, 0.0, 0.0, 0.3], counts)
        each_unit = Scale(("each unit", layer), 1.0, np.cumsum(kinds == 2))
        wave_scales = Scale(("waves", layer), 2.0, kinds), each_unit
        slope_scales = Scale(("slopes", layer), 2.0, kinds), each_unit, relevance
        frequency_scales = Scale(("frequencies", layer), 1.0), relevance
        return {
            f"frequencies{layer}": Block((len(per_input), n_waves), per_input, frequency_scales, first_std=1.0),
            f"phases{layer}": Block((1, n_waves), 1.8, first_std=1.0),
            f"waves{layer}": Block((n_waves, len(kinds)), (2 / n_waves) ** 0.5 * of_waves, wave_scales, first_stds),
            f"slopes{layer}": Block((len(per_input), len(kinds)), per_input * of_slopes, slope_scales, first_stds),
        }

    def _inverse_lengthscales(
        self, name: str, usual: Float[np.ndarray, " features"], sources: Int[np.ndarray, " features"], of_units: float
    ) -> Block:
        """Return the prior of a kernel's inverse lengthscales.

        They have one scale for all columns and one for all hidden units, and each column has a factor of its own.
        """
        n_units = self.hidden_widths[-1] if self.hidden_widths else 0
        is_unit = np.repeat([0, 1], [len(sources), n_units])
        each = np.r_[sources, np.full(n_units, sources.max() + 1)]
        scales = Scale(name, 2.0, is_unit), Scale((name, "each column"), self._freedom() * self._sizes.column_std, each)
        return Block((1, len(each)), np.r_[usual * self._per_column, np.full(n_units, of_units)], scales)

    def _linear_term(self, variance: float) -> Blocks:
        """Return the prior of the kernel's linear term, and of the mean's linear weights.

        The mean is shared by all local experts. It has a weight for each of a forecast's terms (see `Clock`), and for
        each rare feature, of which one expert sees too few rows. Any of those may matter greatly or not at all, so each
        has a scale of its own.
        """
        sources, clock = self.columns.sources, self.columns.clock
        terms = clock.term_sources if clock else np.zeros(0, int)
        is_term = np.repeat([False, True], [len(sources), len(terms)])
        each_column = Scale("each linear", 0.7 * self._freedom(2.5), np.r_[sources, 0 * terms + sources.max() + 1])
        each_term = Scale("each term", 1.5, np.r_[0 * sources, 1 + terms])
        usual = self._sizes.linear * variance**0.5 * np.where(is_term, 1, self._per_column)

        in_mean = 0.3 * is_term[:, None]
        mean_scales = [Scale("trends", 2.0), each_term._replace(which=np.reshape(each_term.which, (-1, 1)))]
        if (is_rare := (self.is_rare & ~is_term)[:, None]).any():
            in_mean = in_mean + 0.3 * self._shrinkage * is_rare
            # Left in the kernel as well, a rare feature would stay uncertain in every expert.
            usual = usual * (1 - self._shrinkage * is_rare[:, 0])
            mean_scales[0] = Scale("trends", 2.0, 1 * is_rare)
            mean_scales.append(Scale("each rare feature", 1.5 * self._shrinkage, is_rare * np.cumsum(is_rare, axis=0)))
        return {
            "linear_scales": Block((1, len(usual)), usual, (Scale("linear", 4.0), each_column, each_term)),
            "trends": Block((len(usual), self._n_outputs), in_mean, tuple(mean_scales), first_std=0.0),
        }

    def _last_layer(self) -> Blocks:
        sizes, shares, sources = self._sizes, self.class_shares, self.columns.sources
        variance = 1.0 if shares is None else float(np.mean(shares * (1 - shares)))
        n_numbers, n_ramps = len(self.columns.numbers), self._n_ramps
        of_steps = np.r_[sources[:n_numbers].repeat(n_ramps), sources[n_numbers:]]
        heights = np.where(np.arange(len(of_steps)) < n_numbers * n_ramps, (6 / n_ramps) ** 0.5, 1)
        steps = self._inverse_lengthscales("steps", heights, of_steps, 1.0)
        each_ramp = Scale(
            "each ramp", self._freedom() * sizes.ramp_std, np.minimum(np.arange(steps.shape[1]), len(of_steps))
        )

        def single(name: str, usual: float, log_std: float) -> Blocks:
            return {name: Block((1, 1), usual, (Scale(name, log_std),))}

        return {
            "smooth_scales": self._inverse_lengthscales(
                "smooth", np.full(len(self._sources), 1.35), self._sources, 2.2
            ),
            "step_scales": steps._replace(scales=(*steps.scales, each_ramp)),
            "bias": Block((1, self._n_outputs), 0.0 if shares is None else np.log(shares)),
            "least_noise": Block((1, 1), sizes.least_noise * variance),
            **self._linear_term(variance),
            **single("smooth_variance", variance, 2.0),
            **single("step_variance", sizes.step_variance * variance, 4.0),
            **single("noise", sizes.noise * variance, 10.0),
            **single("group_variance", 0.1 * variance * self.has_groups, 3.0),
            **single("gain", sizes.gain, 2.0 * (shares is not None)),
        }
