"""Bayesian optimisation by ask and tell."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

from stratagp.common.checks import check_choice, check_count
from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace, to_numpy
from stratagp.core.quadrature import quasi_normals
from stratagp.core.runtime import one_blas_thread, precision
from stratagp.decisions.acquisition import believe, log_expected_improvement, log_information, thompson_draw
from stratagp.decisions.search import promising_points, scores_of
from stratagp.decisions.space import Cube, Point, Space
from stratagp.decisions.surrogate import Surrogate, surrogate_bound
from stratagp.encoding.cells import LIMIT
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.values import measured_values
from stratagp.estimators.arguments import seed_from
from stratagp.fitting.design.censoring import Imputer
from stratagp.models import PredictiveDistribution, Predictor
from stratagp.models.views import View
from stratagp.training import fit

_ACQUISITIONS = {"ei": log_expected_improvement, "thompson": thompson_draw}
_MOST_MODELLED_RUNS = 512
_FIRST_STEPS, _WARM_STEPS = 300, 60
_N_DRAWS = 16
_SPREAD_TRIES = 16
# In the unit cube. A run still matches its suggestion after rounding to four digits.
_SAME_POINT = 1e-3


def _padded(data: Batch) -> Batch:
    """The size doubles when it is full, so that a run rarely needs a new compilation."""
    return data.padded(max(64, 1 << (len(data.x) - 1).bit_length()))


def _listed(points: Point | Sequence[Point]) -> list[Point]:
    return [dict(points)] if isinstance(points, Mapping) else list(points)


class _Limit(float):
    """A result of which only the side of this value is known."""

    side: float

    @classmethod
    def read(cls, value: Any) -> Any:
        """Anything but a limit passes as it is."""
        if not (isinstance(value, str) and re.match(LIMIT, value.strip())):
            return value
        [number], [side] = measured_values(pl.Series([value]), "values")
        limit = cls(number)
        limit.side = side
        return limit


class Optimizer:
    """Suggests which experiments to run, from those run so far.

    Args:
        space: for each input's name, `(low, high)`, `(low, high, "log")`, a `range` of integers, or a list of
            categories.
        goal: "minimize", "maximize", or "learn", which asks where the function is least known.
        acquisition: "ei", log expected improvement, or "thompson", Thompson sampling.
        model: "deep", or "exact" for the same model without its hidden layers.
        random_state: the seed. The same calls give the same suggestions.

    Attributes:
        runs: each (point, value) told so far. A failed run has the value NaN.
        pending: the points asked for and not yet told. Append runs that you started, or remove abandoned ones.
    """

    def __init__(
        self,
        space: Mapping[str, Any],
        goal: str = "minimize",
        *,
        acquisition: str = "ei",
        model: str = "deep",
        random_state: Any = 0,
    ) -> None:
        check_choice("goal", goal, ("minimize", "maximize", "learn"))
        check_choice("acquisition", acquisition, _ACQUISITIONS)
        check_choice("model", model, ("deep", "exact"))
        self._space, self._goal, self._is_deep = Space(space), goal, model == "deep"
        self._acquisition = log_information if goal == "learn" else _ACQUISITIONS[acquisition]
        self._sign, self._seed = -1 if goal == "maximize" else 1, seed_from(random_state)
        self.n_initial = min(2 * len(space) + 2, 10)
        self.runs: list[tuple[Point, float]] = []
        self.pending: list[Point] = []
        self._model: Surrogate | None = None

    @property
    def best(self) -> tuple[Point, float]:
        """The run with the best measured value."""
        if not (finished := self._finished()):
            raise InputError("No run has succeeded yet, so there is no best one.")
        return min(finished, key=lambda run: self._sign * run[1])

    def _finished(self) -> list[tuple[Point, float]]:
        return [run for run in self.runs if not math.isnan(run[1])]

    def tell(self, points: Point | Sequence[Point], values: Any) -> None:
        """Record a point's value, or those of a list of points.

        None or NaN marks a failed run, and text such as "<0.5" a result beyond a detection limit.
        """
        values, points = [*map(_Limit.read, [values] if np.ndim(values) == 0 else values)], _listed(points)
        if len(points) != len(values):
            raise InputError(f"There are {len(points)} points, but {len(values)} values.")
        for value in values:
            if value is not None and not (isinstance(value, Real) and not math.isinf(value)):
                raise InputError(f"A value must be a finite number, or None or NaN for a failed run, not {value!r}.")
        for point, cells, value in zip(points, self._space.encode_all(points), values, strict=True):
            gaps = np.abs(self._space.encode_all(self.pending) - cells).max(axis=1)
            if len(gaps) and gaps.min() < _SAME_POINT:
                del self.pending[gaps.argmin()]
            self.runs.append(
                (dict(point), value if isinstance(value, _Limit) else float(math.nan if value is None else value))
            )

    def _data(self) -> tuple[Batch, TargetScale] | None:
        """The runs to model, best first, to be minimised. None until two of them differ."""
        finished = sorted(self._finished(), key=lambda run: self._sign * run[1])
        if len({value for _, value in finished}) < 2:
            return None
        if len(finished) > _MOST_MODELLED_RUNS:
            half = 0 if self._goal == "learn" else _MOST_MODELLED_RUNS // 2
            spread = np.linspace(half, len(finished) - 1, _MOST_MODELLED_RUNS - half).astype(int)
            finished = finished[:half] + [finished[index] for index in spread]
        y = np.array([[value] for _, value in finished])
        scale = TargetScale.fit(y, np.ones(len(y)))
        x = self._space.encode_all([point for point, _ in finished])
        data = Batch.of(x, scale.to_model(y))
        if (censoring := np.array([[getattr(value, "side", 0.0)] for _, value in finished])).any():
            centred = data._replace(x=(x - 0.5) * np.sqrt(12))
            data = data._replace(
                y=Imputer.fit(
                    View.of("smooth", centred.x), centred, censoring, 0 * censoring, None, self._seed
                ).for_training
            )
        return data._replace(y=self._sign * data.y), scale

    def _trained(self, data: Batch) -> Surrogate:
        """The model of these runs. It starts from the last one."""
        old, padded = self._model, _padded(data)
        if old is not None and all(map(np.array_equal, old.last.data, padded)):
            return old
        start = Surrogate.start(padded, self._is_deep) if old is None else replace(old, last=old.last.with_data(padded))
        is_warm = old is not None and len(data.x) <= 1.5 * old.last.data.weight.sum()
        steps, seed = _WARM_STEPS if is_warm else _FIRST_STEPS, self._seed + len(self.runs)
        self._model, _ = fit(
            start,
            padded,
            surrogate_bound,
            learning_rate=0.05,
            max_steps=steps,
            early_stopping=False,
            dtype="float64",
            seed=seed,
        )
        return self._model

    def _ranked(self, taken: Cube, options: Cube | None, generator: np.random.Generator) -> tuple[Cube, np.ndarray]:
        """Points, and their order from best to worst."""
        modelled = self._data()
        if modelled is None or len(modelled[0].x) < self.n_initial:
            # Of a few random points, the one that is furthest from all others.
            points = self._space.snapped(generator.random((256, self._space.width))) if options is None else options
            order = generator.permutation(len(points))
            room = cdist(points[order[:_SPREAD_TRIES]], taken).min(axis=1, initial=np.inf)
            return points, np.concatenate([order[np.argsort(-room, kind="stable")], order[_SPREAD_TRIES:]])
        data, failures = modelled[0], [point for point, value in self.runs if math.isnan(value)]
        model, untold = self._trained(data), self._space.encode_all(self.pending + failures[-_MOST_MODELLED_RUNS:])
        kind = np.repeat([0, 1, 2], [len(data.x), len(self.pending), len(untold) - len(self.pending)])
        rows = _padded(Batch.of(np.vstack([data.x, untold]), np.resize(data.y, len(kind)), kind == 0))
        kind = np.pad(kind, (0, len(rows.x) - len(kind)))
        base_samples = quasi_normals(_N_DRAWS if model.noise_width else 1, model.noise_width)
        with precision(np.float64), one_blas_thread():
            model = to_numpy(replace(model, last=model.last.with_data(rows)))
            belief = believe(
                model, rows, 1.0 * (kind == 1), 1.0 * (kind == 2), base_samples, np.array(generator.integers(2**31))
            )
            if options is not None:
                return options, np.argsort(-scores_of(self._acquisition, belief, options), kind="stable")
            points = promising_points(self._acquisition, belief, self._space, data.x[:3], generator)
        return points, np.arange(len(points))

    def ask(self, n: int = 1, candidates: Sequence[Point] | None = None) -> list[Point]:
        """The next `n` points to run, each chosen given the pending ones, which it then joins.

        With `candidates`, they are chosen among those that have not been run or asked for.
        """
        check_count("n", n)
        candidates = None if candidates is None else _listed(candidates)
        options = None if candidates is None else self._space.encode_all(candidates)
        taken = self._space.encode_all([point for point, _ in self.runs] + self.pending)
        seen = {cells.round(9).tobytes() for cells in taken}
        if options is not None and (free := len({cells.round(9).tobytes() for cells in options} - seen)) < n:
            raise InputError(f"{n} points were asked for, but only {free} of the candidates are still untried.")
        n_pending = len(self.pending)
        try:
            for _ in range(n):
                points, order = self._ranked(taken, options, np.random.default_rng([self._seed, len(taken)]))
                # A point is repeated only once a space of integers and categories has run out.
                best = next((index for index in order if points[index].round(9).tobytes() not in seen), order[0])
                self.pending.append(self._space.decode(points[best]) if candidates is None else dict(candidates[best]))
                taken = np.vstack([taken, points[best]])
                seen.add(points[best].round(9).tobytes())
        except BaseException:
            del self.pending[n_pending:]
            raise
        return [dict(point) for point in self.pending[n_pending:]]

    def predict_distribution(self, points: Point | Sequence[Point]) -> PredictiveDistribution:
        """The distribution of the value that a run at each point would measure."""
        if (modelled := self._data()) is None:
            raise InputError("A prediction needs at least two successful runs with different values.")
        if not len(x := self._space.encode_all(_listed(points))):
            raise InputError("There are no points to predict.")
        data, scale = modelled
        model = self._trained(data)
        stored = model.last.data
        model = replace(model, last=model.last.with_data(stored._replace(y=self._sign * stored.y)))
        return Predictor(model, _N_DRAWS).distribution(x, centre=scale.centre, scale=scale.scale)
