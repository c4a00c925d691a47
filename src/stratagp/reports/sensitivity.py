"""How uncertain inputs pass through a model: Sobol indices, and the distribution of its output."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy import stats

from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import resolve_name
from stratagp.common.shapes import Rows
from stratagp.encoding import ColumnEncoder
from stratagp.encoding.targets import Counts, Labels
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.fitted import FittedModel
from stratagp.likelihoods.linked import Linked
from stratagp.models.collapsed import CollapsedGP
from stratagp.models.functions import draws_of

Uniforms = Float[np.ndarray, " points"]
# From uniform numbers to a column's features.
Sampler = Callable[[Uniforms], Float[np.ndarray, "points features"]]
# Each round has its own points and functions, so that an interval holds the error of both.
_ROUNDS, _EMULATOR_ROUNDS, _N_DRAWS, _DRAWN_POINTS = 4, 12, 16, 512
_MEAN_POINTS = 4096
_FORMS = "(low, high), a distribution of scipy.stats, a list of values, or one value"


class Estimate(float):
    """A number, with the `lower` and `upper` ends of an interval for it."""

    lower: float
    upper: float

    @classmethod
    def of(cls, draws: Float[np.ndarray, " draws"], level: float, value: float | None = None) -> Self:
        estimate = cls(draws.mean() if value is None else value)
        lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], method="weibull").tolist()
        estimate.lower, estimate.upper = min(lower, float(estimate)), max(upper, float(estimate))
        return estimate

    def __repr__(self) -> str:
        return f"{self:.4g} ({self.lower:.4g} to {self.upper:.4g})"


@dataclass(frozen=True)
class Sensitivity:
    """Of the noise-free output, in its own units. Intervals hold the model's uncertainty about the function.

    Attributes:
        first: for each input's name, the share of the output's variance that it explains alone.
        total: the same, with all its interactions.
        samples: the output at random inputs, under each draw of the function.
    """

    first: dict[str, Estimate]
    total: dict[str, Estimate]
    samples: Float[np.ndarray, "draws points"] = field(repr=False)
    level: float = 0.95

    @property
    def mean(self) -> Estimate:
        return Estimate.of(self.samples.mean(axis=1), self.level)

    @property
    def std(self) -> Estimate:
        return Estimate.of(self.samples.std(axis=1), self.level)

    def quantile(self, q: float) -> Estimate:
        return Estimate.of(np.quantile(self.samples, q, axis=1), self.level)

    def _chance(self, happens: np.ndarray) -> Estimate:
        estimate, unseen = Estimate.of(happens.mean(axis=1), self.level), 3 / happens.shape[1]
        # An event that no point has met may still be this likely.
        estimate.lower, estimate.upper = min(estimate.lower, 1 - unseen), max(estimate.upper, unseen)
        return estimate

    def chance_above(self, threshold: float) -> Estimate:
        return self._chance(self.samples > threshold)

    def chance_below(self, threshold: float) -> Estimate:
        return self._chance(self.samples < threshold)


def _values(column: ColumnEncoder, form: Any) -> Callable[[Uniforms], Any]:
    is_number = column.kind in ("number", "angle")
    match form:
        case tuple((Real() as low, Real() as high)) if is_number and low < high:
            return lambda u: float(low) + u * (float(high) - float(low))
        case _ if hasattr(form, "ppf") and is_number:
            return form.ppf
        case _ if hasattr(form, "icdf") and is_number:
            return form.icdf
        case list() | range() if len(form):
            return lambda u: pl.Series(form, strict=False)[(u * len(form)).astype(int)]
        case str() | Real():
            return lambda u: [form] * len(u)
    raise InputError(f"The {column.kind} {quoted(column.name)} cannot be drawn from {form!r}. Give {_FORMS}.")


def _sampler(fitted: FittedModel, column: ColumnEncoder, form: Any) -> Sampler:
    if form is None:
        known = fitted.compared_rows.rows[:, column.features]
        known = known[np.argsort(known[:, 0])]
        return lambda u: known[(u * len(known)).astype(int)]
    values = _values(column, form)

    def features(u: Uniforms) -> np.ndarray:
        encoded = column.encode(pl.Series(values(u)))
        if encoded.is_empty.any() or encoded.new_levels:
            raise InputError(f"The model has not seen, or cannot use, some of the values of {quoted(column.name)}.")
        return encoded.features

    return features


def _output(fitted: FittedModel, target: Any) -> int:
    names = [*map(str, fitted.labels.classes if isinstance(fitted.targets, Labels) else fitted.targets.names)]
    if target is None and len(names) > 1:
        raise InputError(f"Name the target or class to study: one of {listed([*map(quoted, names)])}.")
    return 0 if target is None else names.index(resolve_name(str(target), names))


def _designs(samplers: list[Sampler], count: int, generator: np.random.Generator) -> list[Rows]:
    """Saltelli's: two samples A and B, and then A with each column in turn from B."""
    uniforms = stats.qmc.Sobol(2 * len(samplers), rng=generator).random(count).clip(1e-9, 1 - 1e-9).T
    a, b = ([draw(u) for draw, u in zip(samplers, half, strict=True)] for half in np.split(uniforms, 2))
    return [*map(np.hstack, [a, b, *([*a[:place], b[place], *a[place + 1 :]] for place in range(len(a)))])]


def _indices(f: Float[np.ndarray, "designs draws points"]) -> Float[np.ndarray, "2 draws columns"]:
    # SciPy centres the values in place.
    found = stats.sobol_indices(func={"f_A": f[0].copy(), "f_B": f[1].copy(), "f_AB": f[2:].copy()}, n=f.shape[2])
    return np.reshape([found.first_order, found.total_order], (2, f.shape[1], -1))


def sensitivity(
    model: GPEstimator, inputs: Mapping[str, Any], *, target: Any = None, level: float = 0.95, random_state: Any = 0
) -> Sensitivity:
    """First-order and total Sobol indices, and the output's distribution, when the inputs vary independently.

    Args:
        inputs: for each input's name, `(low, high)` for a uniform distribution, a distribution of `scipy.stats`, a
            list of equally likely values, or one fixed value. An input that is left out varies as it did in training.
        target: which of several targets to study, or which class's probability.
        level: of the intervals.
    """
    fitted, generator = fitted_model(model), np.random.default_rng(seed_from(random_state))
    check_level("An interval's level", level)
    if isinstance(fitted.model.likelihood, Linked) and not isinstance(fitted.targets, Labels):
        raise InputError("Sensitivity is for plain targets, not for one with exposure, trials, event or a period.")
    forms = {resolve_name(str(name), fitted.inputs.names): form for name, form in inputs.items()}
    if not (columns := [column for column in fitted.inputs.columns if column.features]):
        raise InputError("This model uses none of its inputs.")
    samplers = [_sampler(fitted, column, forms.get(column.name)) for column in columns]
    output, scale, quick = _output(fitted, target), fitted.latent_scale, fitted.with_few_draws()
    designs = _designs(samplers, _MEAN_POINTS, generator)
    if fitted.known_rows:
        fitted.known_rows.warn_of_rows_beyond(designs[0], fitted.inputs)
    # Draws are rougher than the function is, so the estimates themselves come from the mean.
    of_mean, of_draws, samples = _indices(np.array([quick.means(x)[None, :, output] for x in designs])), [], []
    for _ in range(_EMULATOR_ROUNDS if isinstance(fitted.model, CollapsedGP) else _ROUNDS):
        draws = draws_of(fitted.model, _N_DRAWS, int(generator.integers(2**31)))
        designs = _designs(samplers, _DRAWN_POINTS, generator)
        f = np.split(draws.values(np.vstack(designs)), len(designs), axis=1)
        values = np.array([scale.clipped(scale.to_units(part))[..., output] for part in f])
        values = np.exp(values) if isinstance(fitted.targets, Counts) else values
        of_draws.append(_indices(values))
        samples.append(np.hstack([values[0], values[1]]))
    first, total = (
        {
            column.name: Estimate.of(np.clip(drawn[:, place], 0, 1), level, np.clip(centres[0, place], 0, 1))
            for place, column in enumerate(columns)
        }
        for centres, drawn in zip(of_mean, np.concatenate(of_draws, axis=1), strict=True)
    )
    return Sensitivity(first, total, np.vstack(samples), level)
