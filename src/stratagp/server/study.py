"""Keeping the page's settings within a study's bounds, steps and constraints."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.decisions.region import Region
from stratagp.decisions.space import Codes, Number, Space
from stratagp.fitted.study import Study
from stratagp.server.controls import MOST_PLOTTED_LEVELS, Control, Settings, Value, in_natural_order, round_step

_TOLERANCE = 1e-6
_SEARCHED_POINTS = 501


def within_study(control: Control, study: Study) -> Control:
    """Give a control the study's bounds, steps or choices, and start it at the recommended recipe."""
    name = control.name
    start = (study.recipe or study.fixed).get(name, control.start)
    # A fixed value need not be one that the search could choose.
    fixed = [study.fixed[name]] if name in study.fixed else []
    if name in study.levels:
        choices: list[Value] = [*study.levels[name], *fixed]
        levels = in_natural_order([*dict.fromkeys(choices)])
        start = start if start in levels else levels[0]
        plotted = levels[:MOST_PLOTTED_LEVELS]
        return replace(control, kind="list", start=start, can_be_unknown=False, levels=levels, plotted_levels=plotted)
    ends = [*study.bounds[name], *map(float, fixed)]
    low, high, is_log = min(ends), max(ends), name in study.log_scaled
    step = study.steps.get(name) or round_step(low, high, is_log)
    return replace(control, start=start, can_be_unknown=False, low=low, high=high, step=step, is_log=is_log)


def _form(control: Control) -> object:
    """Describe a control's possible values in the form that `Space` takes."""
    if control.is_continuous:
        return control.low, control.high
    return set(control.levels) if control.takes_numbers else list(control.levels)


class StudyRules:
    """A study's constraints and steps, applied to the page's settings.

    When some inputs move, the others are adjusted, so that for example a mixture still sums to its total.
    """

    def __init__(self, controls: Sequence[Control], study: Study) -> None:
        self._controls = list(controls)
        self._space = Space({control.name: _form(control) for control in controls})
        self._region = Region(self._space, study.constraints)
        self._fixed = self._space.places(list(study.fixed), "fixed")
        # The inputs that have steps or listed values, with axes that can round to them.
        self._stepped: dict[int, Number] = {
            place: replace(axis, step=study.steps.get(controls[place].name, 0))
            for place, axis in self._space.numbers.items()
            if (axis.levels or controls[place].name in study.steps) and place not in self._fixed
        }

    def _balanced(self, codes: Codes, kept: Sequence[int]) -> tuple[Codes, Bool[np.ndarray, " points"]]:
        """Adjust the inputs that are not `kept`, and return the points and whether each obeys the constraints.

        If a count is exceeded by one ingredient, the smallest is set to zero.
        """
        kept = [*kept, *self._fixed]
        balanced, obey = self._region.balanced(codes, kept)
        may_go = self._region.is_counted & ~np.isin(np.arange(codes.shape[1]), kept) & (codes > 0)
        if len(rows := np.flatnonzero(~obey & may_go.any(axis=1))):
            fewer = codes[rows]
            fewer[np.arange(len(rows)), np.where(may_go[rows], fewer, np.inf).argmin(axis=1)] = 0
            balanced[rows], obey[rows] = self._region.balanced(self._region.clipped(fewer), kept)
        return balanced, obey

    def balanced(
        self, points: Sequence[Settings], kept: Sequence[str]
    ) -> tuple[list[Settings], Bool[np.ndarray, " points"]]:
        """Return the points with the other inputs adjusted to the `kept` ones, and whether each obeys the rules."""
        codes, obey = self._balanced(self._space.encode(points), self._space.places(kept, "inputs"))
        return [self._space.decode(row) for row in codes], obey

    def _on_steps(self, codes: Codes, kept: list[int]) -> Codes:
        """Round the stepped inputs one at a time, each to the nearest step at which the constraints can be restored."""
        for place, axis in self._stepped.items():
            value = codes[0, place]
            near = np.array(axis.levels) if axis.levels else axis.snapped(value + axis.step * np.array([-1, 0, 1]))
            trials = codes.repeat(len(near), axis=0)
            trials[:, place] = near[np.abs(near - value).argsort()]
            trials, obey = self._region.balanced(trials, [*kept, *self._fixed, place])
            if obey.any():
                codes, kept = trials[obey][:1], [*kept, place]
        return codes

    def _as_far_as_allowed(self, codes: Codes, kept: list[int]) -> Codes:
        """Return an allowed point. If one slider was moved, it comes as near to where it was put as it can."""
        if len(kept) == 1 and (control := self._controls[kept[0]]).is_continuous:
            trials = codes.repeat(_SEARCHED_POINTS, axis=0)
            trials[:, kept[0]] = control.snapped(np.linspace(control.low, control.high, _SEARCHED_POINTS))
            trials, obey = self._balanced(trials, kept)
            if obey.any():
                return trials[[np.where(obey, np.abs(trials[:, kept[0]] - codes[0, kept[0]]), np.inf).argmin()]]
        return self._region.nearest(codes)

    def settle(self, settings: Settings, moved: Sequence[str]) -> Settings:
        """Return the nearest settings that obey the rules, keeping the inputs that the user `moved` if possible."""
        for control in self._controls:
            if control.levels and settings[control.name] not in control.levels:
                raise InputError(f"The study has no level {quoted(settings[control.name])} of {quoted(control.name)}.")
        asked, kept = self._region.clipped(self._space.encode([settings])), self._space.places(moved, "moved")
        # Settings that are already allowed must not change, so that all of the page's requests refer to the same point.
        for place in self._stepped.keys() & kept:
            asked[:, place] = self._stepped[place].snapped(asked[:, place])
        codes = asked
        if not self._region.holds(asked, _TOLERANCE)[0]:
            codes, obeys = self._balanced(asked, kept)
            codes = self._on_steps(codes if obeys[0] else self._as_far_as_allowed(asked, kept), kept)
        # Arithmetic leaves rounding errors, which a text box would show.
        return {
            name: float(f"{value:.10g}") if isinstance(value, float) and value != settings[name] else value
            for name, value in self._space.decode(codes[0]).items()
        }
