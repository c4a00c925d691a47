"""Computes the answers to the what-if page's requests. Every number that the page shows comes from here."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from stratagp.common.errors import InputError
from stratagp.common.shapes import Rows
from stratagp.encoding.targets import Labels
from stratagp.estimators.base import GPEstimator
from stratagp.fitted.function_draws import Functions
from stratagp.models import PredictiveDistribution
from stratagp.predictions.columns import PARTS
from stratagp.server.api import Api, Level, Limits, specification
from stratagp.server.controls import Settings, units_of
from stratagp.server.data_warnings import data_warnings
from stratagp.server.limits import MOST_CURVES, MOST_FILE_BYTES, MOST_FILE_ROWS, MOST_PINS
from stratagp.server.settings import InputSpace, Sweep
from stratagp.server.shapes import Contours, histogram

Answer = dict[str, Any]
GivenSettings = dict[str, FiniteFloat | str | None]
# Grids are coarser while an input is unknown, since each point then takes 32 predictions.
_CURVE_POINTS, _COARSE_CURVE_POINTS = 25, 9
_CONTOUR_POINTS, _COARSE_CONTOUR_POINTS = 33, 13
_FUNCTION_DRAWS = 64
_MOST_CLASS_CURVES = 8


class Question(BaseModel):
    """The state of the page. Each of its requests sends this, and uses the fields that it needs."""

    model_config = ConfigDict(extra="forbid", strict=True)

    settings: GivenSettings = {}  # An input that is not named has its starting value.
    # The inputs that the user just moved. In a study, the others adjust to keep the constraints.
    moved: list[str] = Field(default=[], max_length=2)
    inputs: list[str] = Field(default=[], max_length=MOST_CURVES)  # The inputs to plot.
    output: int = Field(default=0, ge=0)  # the index of the target or class to plot
    level: Level = 0.95
    limits: Limits = {}
    pins: list[GivenSettings] = Field(default=[], max_length=MOST_PINS)


class Profiler:
    """Predicts at the page's settings, and along one or two inputs with the others held where they are."""

    def __init__(self, estimator: GPEstimator, api: Api) -> None:
        self._estimator, self._api, self._fitted = estimator, api, api.fitted
        self.space, targets = InputSpace(self._fitted), self._fitted.targets
        self._classifies = isinstance(targets, Labels)
        self._outputs = [*map(str, targets.classes)] if isinstance(targets, Labels) else [*targets.names]

    def describe(self) -> Answer:
        """Return what the page needs to lay itself out."""
        fitted, study, units = self._fitted, self.space.study, units_of(self._fitted)
        pass_labels = study.pass_labels if study else {}
        outputs = [
            {
                "name": name,
                "unit": units.get(name, ""),
                "pass_label": pass_labels.get(name),
                "is_chance": self._classifies or name in pass_labels,
            }
            for name in self._outputs
        ]
        return {
            "targets": fitted.targets.names,
            "classifies": self._classifies,
            "outputs": outputs,
            "controls": [asdict(control) for control in self.space.controls.values()],
            "start": self.space.start,
            "start_output": self._first_plotted(),
            "n_rows": fitted.n_rows,
            "knows_rows": fitted.known_rows is not None,
            "study": study and {"constraints": study.constraints, "limits": study.limits, "recipe": study.recipe},
            "most": {
                "curves": MOST_CURVES,
                "pins": MOST_PINS,
                "file_bytes": MOST_FILE_BYTES,
                "file_rows": MOST_FILE_ROWS,
            },
        }

    def _first_plotted(self) -> int:
        """Choose the first target, or the likeliest class. Of two classes it is the second, such as "yes" or 1."""
        if not self._classifies:
            return 0
        return (
            1
            if len(self._outputs) == 2
            else int(self._fitted.probabilities(self.space.encode(self.space.start)).argmax())
        )

    def _settings(self, question: Question) -> Settings:
        """Check a question, and return the value that it gives or implies for every input."""
        if question.output >= len(self._outputs):
            raise InputError(f"`output` must be below {len(self._outputs)}.")
        return self.space.complete(question.settings, question.moved)

    def _curve_sweeps(self, settings: Settings, names: Sequence[str], is_coarse: bool) -> dict[str, Sweep]:
        """Return, for each named input, the settings in which that input alone runs over its grid."""
        sweeps, count = {}, _COARSE_CURVE_POINTS if is_coarse else _CURVE_POINTS
        for control in map(self.space.control, names):
            grid = control.grid(count, settings[control.name])
            sweeps[control.name] = self.space.sweep(settings, {control.name: grid})
        return sweeps

    def _plotted(self, x: Rows, question: Question) -> dict[str, Float[np.ndarray, "rows ..."]]:
        """Predict what the curves show: one target's mean and interval, or the probabilities of the classes."""
        if self._classifies:
            probabilities = self._fitted.probabilities(x)
            shows_all = 2 < len(self._outputs) <= _MOST_CLASS_CURVES
            return {"mean": probabilities[:, question.output]} | ({"classes": probabilities} if shows_all else {})
        mean, _, lower, upper = self._fitted.distribution(x).summary(question.level).reshape(len(PARTS), len(x), -1)
        # An angle's interval may wrap around, so each end is moved to the turn that is nearest to the mean.
        lower, upper = (self._fitted.numbers.scale.nearest(end, mean) for end in (lower, upper))
        return {
            "mean": mean[:, question.output],
            "lower": lower[:, question.output],
            "upper": upper[:, question.output],
        }

    def _chance(self, distribution: PredictiveDistribution, question: Question) -> Float[np.ndarray, " rows"] | None:
        """Return each row's probability of meeting the question's limits, or None if it has none."""
        ends = specification(self._fitted, question.limits)
        return None if ends is None else distribution.chance_between(*ends)

    def _prediction(self, x: Rows, question: Question) -> Answer:
        """Predict a single row, and return each output's summary.

        A regressor also gives a histogram, the probability of meeting the limits, and the probability of a failed run.
        """
        fitted = self._fitted
        if self._classifies:
            return {"outputs": [{"mean": chance} for chance in fitted.probabilities(x)[0].tolist()]}
        distribution = fitted.distribution(x)
        summaries = distribution.summary(question.level).reshape(len(PARTS), -1).T.tolist()
        chance = self._chance(distribution, question)
        return {
            "outputs": [dict(zip(PARTS, summary, strict=True)) for summary in summaries],
            "chance": None if chance is None else chance.item(),
            "failure": fitted.chance_of_failure(x).item() if fitted.failures else None,
            "histogram": histogram(distribution, question.output, fitted.numbers.scale),
        }

    def profile(self, question: Question) -> Answer:
        """Predict at the present settings, and along each of `inputs`. All curves come from one prediction."""
        settings = self._settings(question)
        x = self.space.encode(settings)
        sweeps = self._curve_sweeps(settings, question.inputs, is_coarse=bool(np.isnan(x).any()))
        changes = [change for sweep in sweeps.values() for change in sweep.changes]
        plotted = self._plotted(self.space.encode(settings, changes), question) if changes else {}
        answer = {
            "settings": settings,
            "familiarity": self.space.familiarity(x, settings),
            "curves": _curves(sweeps, plotted),
        }
        return answer | self._prediction(x, question)

    @cached_property
    def _functions(self) -> Functions:
        return self._estimator.sample_functions(_FUNCTION_DRAWS)

    def class_bands(self, question: Question) -> Answer:
        """Return the band around each of a classifier's curves, from draws of the whole function."""
        settings = self._settings(question)
        # The curves average over an input that is set to unknown, which function draws cannot do, so there is no band
        # then.
        if not (self._classifies and question.inputs) or np.isnan(self.space.encode(settings)).any():
            return {"curves": []}
        sweeps = self._curve_sweeps(settings, question.inputs, is_coarse=False)
        frame = self.space.frame(settings, [change for sweep in sweeps.values() for change in sweep.changes])
        functions = self._functions
        with data_warnings():
            draws = np.asarray(functions(frame))[..., question.output]
        lower, upper = np.quantile(draws, [(1 - question.level) / 2, (1 + question.level) / 2], axis=0)
        return {"curves": _curves(sweeps, {"lower": lower, "upper": upper})}

    def contributions(self, question: Question) -> Answer:
        """Return the average prediction, and how far each input moves the present one from it."""
        explainer = self._api.explainer
        parts = explainer(self.space.encode(self._settings(question)))[0, question.output].tolist()
        named = zip(self._fitted.inputs.names, parts, strict=True)
        return {
            "average": float(explainer.average[question.output]),
            "parts": [{"name": name, "value": value} for name, value in named if name in self.space.controls],
        }

    def contour(self, question: Question) -> Answer:
        """Return the contours of the mean over two inputs, and the areas in which the limits are likely to hold."""
        controls = [*map(self.space.control, question.inputs)]
        if len(controls) != 2 or controls[0] is controls[1]:
            raise InputError("A contour needs two different inputs.")
        (across, up), settings = controls, self._settings(question)
        count = _COARSE_CONTOUR_POINTS if np.isnan(self.space.encode(settings)).any() else _CONTOUR_POINTS
        grids = {control.name: control.grid(count, settings[control.name]) for control in (up, across)}
        sweep, are_continuous = self.space.sweep(settings, grids), (across.is_continuous, up.is_continuous)
        x = self.space.encode(settings, sweep.changes)

        def surface(values: Float[np.ndarray, " points"]) -> Float[np.ndarray, "y x"]:
            return np.where(sweep.allowed, values, np.nan).reshape(len(grids[up.name]), -1)

        if self._classifies:
            means, chances = self._fitted.probabilities(x), None
        else:
            distribution = self._fitted.distribution(x)
            means, chances = distribution.mean.reshape(len(x), -1), self._chance(distribution, question)
        mean = surface(means[:, question.output])
        answer = {
            "x": grids[across.name],
            "y": grids[up.name],
            "mean": mean.tolist(),
            "bands": Contours(mean, are_continuous).bands(),
        }
        if chances is None:
            return answer
        areas = Contours(surface(chances), are_continuous)
        return answer | {
            "chance": surface(chances).tolist(),
            "unlikely": areas.between(-1, 0.5),
            "safe": areas.between(question.level, 2),
        }

    def compare(self, question: Question) -> Answer:
        """Predict at each of the pinned settings."""
        pinned = [self._settings(question.model_copy(update={"settings": pin, "moved": []})) for pin in question.pins]
        return {"pins": [self._prediction(self.space.encode(settings), question) for settings in pinned]}


def _curves(sweeps: dict[str, Sweep], predicted: dict[str, Float[np.ndarray, "points ..."]]) -> list[Answer]:
    """Split the joined predictions into one curve per input, without the points that break a study's constraints."""
    curves, start = [], 0
    for name, (changes, allowed) in sweeps.items():
        kept = np.flatnonzero(allowed)
        curve = {"name": name, "values": [changes[place][name] for place in kept]}
        curves.append(curve | {key: values[start + kept].tolist() for key, values in predicted.items()})
        start += len(changes)
    return curves
