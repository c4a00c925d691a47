"""Choosing a batch of runs one at a time, each given those chosen before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from stratagp.common.errors import InputError
from stratagp.decisions.acquisition import Acquisition
from stratagp.decisions.region import Region
from stratagp.decisions.search import Score, promising_points, scores_of
from stratagp.decisions.space import Codes, Column, Space
from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.gp import Posterior
from stratagp.gp.chances import log_chance_against
from stratagp.gp.kernel import squared_distances

# Points count as the same if no input differs by this share of its range. So a run still matches its suggestion after
# it is rounded to four digits.
SAME_POINT = 1e-3
_SPREAD_POINTS, _SPREAD_TRIES = 256, 16
# Only this many of the best candidates for a batch's first run are scored again for its later runs.
_SHORTLIST = 4096
# An expected gain below this share of the results' range is only rounding error, so the run is used to explore.
_NO_GAIN = 1e-8
# Until there are this many runs, each level of a category is tried before any is tried again.
_MOST_FIRST_RUNS = 24
# A function that takes the points chosen so far for a batch, and returns the acquisition function and the runs from
# best to worst.
Prospects = Callable[[Codes], tuple[Acquisition, Codes]]


def is_new(space: Space, codes: Codes, taken: Codes, least_gap: float) -> Bool[np.ndarray, " points"]:
    """Return whether each point differs from all `taken` points by more than `least_gap`."""
    blocks = np.array_split(codes, 1 + len(codes) * len(taken) // 2**20)
    return np.concatenate([space.gaps(block, taken).min(axis=1, initial=np.inf) > least_gap for block in blocks])


def usable_options(region: Region, options: Codes, taken: Codes, count: int, shared: list[int]) -> np.ndarray:
    """Return the indices of the candidates that can be chosen, or raise `InputError` if there are too few.

    A candidate must be untried and allowed by the region, and at least `count` such candidates must have the same
    values as it in the `shared` inputs.
    """
    places = first_rows(number_distinct(options))
    places = places[region.admits(options[places])]
    places = places[is_new(region.space, options[places], taken, 1e-9)]
    groups = number_distinct(options[places][:, shared]) if shared and len(places) else 0 * places
    if (sizes := np.bincount(groups, minlength=1)).max() < count:
        raise InputError(
            f"{count} points were asked for, but only {sizes.max()} of the candidates are still untried, and obey any "
            f"constraints, steps and fixed values{', with the same setting for the batch' * bool(shared)}."
        )
    return places[sizes[groups] >= count]


@dataclass
class Chooser:
    """The state of a batch while its points are being chosen."""

    region: Region
    features: Callable[[Codes], np.ndarray]  # Turns codes into the features that the models see.
    taken: Codes  # All runs so far, the pending points, and the points chosen for this batch.
    options: Codes | None  # The candidates, or None to search the whole region.
    untried: Int[np.ndarray, " some"]  # The indices of the candidates that can still be chosen.
    acquisition: str
    seed: int
    failures: Posterior | None = None
    # Each chosen point's codes, with its index among the candidates if there are any.
    chosen: list[tuple[np.ndarray, int | None]] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)  # The expected gain of each point that a model chose.

    def _uses(self, codes: Codes, places: Sequence[int]) -> Column:
        """For each point, count how many more runs its level has had than the rarest level has.

        The counts are summed over the inputs with the indices `places`.
        """
        space, uses = self.region.space, np.zeros(len(codes))
        fixed = [index for index in self.region.fixed if index in space.categories]
        taken = self.taken[np.all(self.taken[:, fixed] == [self.region.fixed[index] for index in fixed], axis=1)]
        for index in places:
            counts = np.bincount(space.level_places(taken, index), minlength=space.level_counts[index])
            uses += (counts - counts.min())[space.level_places(codes, index)]
        return uses

    def _unevenness(self, codes: Codes, is_modelled: bool) -> Column:
        """Score points by how often their categories' levels have been run already, with zero for the rarest levels.

        Once there is a model, an input is scored only while there are fewer runs than it has levels.
        """
        counts = {p: count for p, count in self.region.space.level_counts.items() if p not in self.region.fixed}
        is_first_design = {p: len(self.taken) < min(count, _MOST_FIRST_RUNS) for p, count in counts.items()}
        return self._uses(codes, [index for index in counts if is_first_design[index] or not is_modelled])

    def _evened(self, codes: Codes, generator: np.random.Generator) -> Codes:
        """Give each point one of the least used levels of each category."""
        for index in (index for index in self.region.space.categories if index not in self.region.fixed):
            levels = np.zeros((self.region.space.level_counts[index], codes.shape[1]))
            levels[:, index] = np.arange(len(levels))
            codes[:, index] = generator.choice(np.flatnonzero(self._uses(levels, [index]) == 0), len(codes))
        return codes

    def _spread_out(self, generator: np.random.Generator) -> tuple[Codes, Column]:
        """Propose and score points for a space-filling design, for use before there is a model.

        Among a few random points with the rarest levels, those far from all runs and unlikely to fail score highest.
        """
        space = self.region.space
        if self.options is None:
            # Keep the points with random levels too, in case all combinations of the rarest levels have been run.
            codes = self.region.sample(_SPREAD_POINTS, generator)
            codes = np.vstack([self._evened(codes.copy(), generator), codes]) if space.categories else codes
        else:
            codes = self.options[self.untried]
        tries = self._ranked(codes, scores := generator.random(len(codes)), False)[:_SPREAD_TRIES]
        gaps = squared_distances(*map(space.features, (codes[tries], self.taken))).min(axis=1, initial=1e9)
        scores[tries] = 2 + gaps * np.exp(2 * log_chance_against(self.failures, self.features(codes[tries])))
        return codes, scores

    def _scored(self, score: Score, leaders: Codes, generator: np.random.Generator) -> tuple[Codes, Column]:
        """Return points with their scores: the untried candidates, or else the results of a search of the region."""
        if self.options is None:
            return promising_points(score, self.region, leaders, generator)
        return self.options[self.untried], scores_of(score, self.options[self.untried])

    def _ranked(self, codes: Codes, scores: Column, is_modelled: bool = True) -> Int[np.ndarray, " points"]:
        """Return the points' indices, best first: new points before repeats, then rare levels, then high scores."""
        fresh = self.options is not None or is_new(self.region.space, codes, self.taken, SAME_POINT)
        return np.lexsort([-scores, self._unevenness(codes, is_modelled), ~np.broadcast_to(fresh, len(codes))])

    def _search(self, prospects: Prospects | None) -> tuple[Codes, Int[np.ndarray, " points"], list[float]]:
        """Search for the next run. Return the points found, their order from best to worst, and any expected gain."""
        generator, gains = np.random.default_rng([self.seed, len(self.taken)]), []
        if prospects is None:
            return (found := self._spread_out(generator))[0], self._ranked(*found, False), []
        view, runs = prospects(self.taken[len(self.taken) - len(self.chosen) :])
        leaders = runs[: max(3, view.is_on_front.sum())]
        if self.acquisition != "learn":
            score = (view.improvement_score if self.acquisition == "ei" else view.thompson_score)(generator)
            order = self._ranked(*(found := self._scored(score, leaders, generator)))
            expected = score if self.acquisition == "ei" else view.log_improvement
            gains = [view.relative_gain(expected(found[0][order[:1]])[0])]
        if self.acquisition == "learn" or (self.acquisition == "ei" and gains[0] < _NO_GAIN):
            order = self._ranked(*(found := self._scored(view.log_information, leaders, generator)))
        return found[0], order, gains

    def _with_next(self, prospects: Prospects | None, shared: list[int]) -> Self:
        """Choose one more point, and require later points to have its values of the `shared` inputs."""
        codes, order, gains = self._search(prospects)
        best, index, untried = codes[order[0]], None, self.untried
        if self.options is not None:
            index, untried = int(untried[order[0]]), untried[order[1:]]
            untried = untried[np.all(self.options[untried][:, shared] == best[shared], axis=1)]
            untried = untried[: _SHORTLIST + len(self.taken) if prospects else None]
        return replace(self._with(best, index, shared), untried=untried, gains=self.gains + gains)

    def _with(self, point: np.ndarray, index: int | None, shared: list[int]) -> Self:
        """Return a copy with `point` added to the batch."""
        region = self.region if self.options is not None else self.region.fixing({p: point[p] for p in shared})
        return replace(self, region=region, taken=np.vstack([self.taken, point]), chosen=[*self.chosen, (point, index)])

    def batch(self, count: int, prospects: Prospects | None, shared: Sequence[int], repeats: Codes) -> Self:
        """Choose `count` points, starting with the `repeats`. If some inputs are `shared`, at most one is a repeat."""
        for point in repeats[: 1 if shared else count]:
            self = self._with(point, None, list(shared))
        while len(self.chosen) < count:
            self = self._with_next(prospects, [] if self.chosen else list(shared))
        return self
