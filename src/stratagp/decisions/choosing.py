"""Choosing a batch: one run at a time, each given those before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from stratagp.common.errors import InputError
from stratagp.decisions.acquisition import Acquisition, Score
from stratagp.decisions.region import Region
from stratagp.decisions.search import promising_points, scores_of
from stratagp.decisions.space import Codes, Column, Space
from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.gp import Posterior
from stratagp.gp.chances import log_chance_against
from stratagp.gp.kernel import squared_distances

# As a share of each input's range. A run still matches its suggestion after rounding to four digits.
SAME_POINT = 1e-3
_SPREAD_POINTS, _SPREAD_TRIES = 256, 16
# Of many candidates, only the best for a batch's first run are scored again for the others.
_SHORTLIST = 4096
# Below this share of the results' range, an expected gain is rounding, and the run is spent on exploring.
_NO_GAIN = 1e-8
# The acquisition given some pending points, and the runs near which to search.
Prospects = Callable[[Codes], tuple[Acquisition, Codes]]


def is_new(space: Space, codes: Codes, taken: Codes, least_gap: float) -> Bool[np.ndarray, " points"]:
    blocks = np.array_split(codes, 1 + len(codes) * len(taken) // 2**20)
    return np.concatenate([space.gaps(block, taken).min(axis=1, initial=np.inf) > least_gap for block in blocks])


def usable_options(region: Region, options: Codes, taken: Codes, count: int, shared: list[int]) -> np.ndarray:
    """The places of the candidates that are untried, obey the rules, and have enough others to share a batch with."""
    places = first_rows(number_distinct(options))
    places = places[region.admits(options[places])]
    places = places[is_new(region.space, options[places], taken, 1e-9)]
    plates = number_distinct(options[places][:, shared]) if shared and len(places) else 0 * places
    if (sizes := np.bincount(plates, minlength=1)).max() < count:
        raise InputError(
            f"{count} points were asked for, but only {sizes.max()} of the candidates are still untried, and obey any "
            f"constraints, steps and fixed values{', with the same setting for the batch' * bool(shared)}."
        )
    return places[sizes[plates] >= count]


@dataclass
class Chooser:
    region: Region
    features: Callable[[Codes], np.ndarray]  # as the models see them
    taken: Codes  # every run, with the pending ones
    options: Codes | None  # any candidates
    untried: Int[np.ndarray, " some"]  # the places among them of those that can still be chosen
    acquisition: str
    seed: int
    failures: Posterior | None = None
    chosen: list[tuple[np.ndarray, int | None]] = field(default_factory=list)  # codes, and a place among candidates
    gains: list[float] = field(default_factory=list)  # that each modelled choice is expected to bring

    def _spread_out(self, generator: np.random.Generator) -> tuple[Codes, Column]:
        """Of a few random points, the one that is furthest from all others, and unlikely to fail, scores highest."""
        space = self.region.space
        scores = generator.random(_SPREAD_POINTS if self.options is None else len(self.untried))
        codes = self.region.sample(len(scores), generator) if self.options is None else self.options[self.untried]
        tries = np.argsort(-(scores := np.resize(scores, len(codes))))[:_SPREAD_TRIES]
        gaps = squared_distances(*map(space.features, (codes[tries], self.taken))).min(axis=1, initial=1e9)
        scores[tries] = 2 + gaps * np.exp(2 * log_chance_against(self.failures, self.features(codes[tries])))
        return codes, scores

    def _scored(self, score: Score, leaders: Codes, generator: np.random.Generator) -> tuple[Codes, Column]:
        def of_codes(codes: Codes) -> Column:
            return score(self.features(codes))

        if self.options is None:
            return promising_points(of_codes, self.region, leaders, generator)
        return self.options[self.untried], scores_of(of_codes, self.options[self.untried])

    def _ranked(self, codes: Codes, scores: Column) -> Int[np.ndarray, " points"]:
        """A point is repeated only once a space of steps and categories has run out."""
        fresh = self.options is not None or is_new(self.region.space, codes, self.taken, SAME_POINT)
        return np.lexsort([-scores, ~np.broadcast_to(fresh, len(codes))])

    def _search(self, prospects: Prospects | None) -> tuple[Codes, Int[np.ndarray, " points"], list[float]]:
        """Points, their order from the best, and any gain that the best is expected to bring."""
        generator, gains = np.random.default_rng([self.seed, len(self.taken)]), []
        if prospects is None:
            return (found := self._spread_out(generator))[0], self._ranked(*found), []
        view, leaders = prospects(self.taken[len(self.taken) - len(self.chosen) :])
        if self.acquisition != "learn":
            score = (view.improvement_score if self.acquisition == "ei" else view.thompson_score)(generator)
            order = self._ranked(*(found := self._scored(score, leaders, generator)))
            expected = score if self.acquisition == "ei" else view.log_improvement
            gains = [view.relative_gain(expected(self.features(found[0][order[:1]]))[0])]
        if self.acquisition == "learn" or (self.acquisition == "ei" and gains[0] < _NO_GAIN):
            order = self._ranked(*(found := self._scored(view.log_information, leaders, generator)))
        return found[0], order, gains

    def _with_next(self, prospects: Prospects | None, shared: list[int]) -> Self:
        """The later points then keep to this one's `shared` inputs."""
        codes, order, gains = self._search(prospects)
        best, place, untried, region = codes[order[0]], None, self.untried, self.region
        if self.options is not None:
            place, untried = int(untried[order[0]]), untried[order[1:]]
            untried = untried[np.all(self.options[untried][:, shared] == best[shared], axis=1)]
            untried = untried[: _SHORTLIST + len(self.taken) if prospects else None]
        elif shared:
            region = region.fixing({place: best[place] for place in shared})
        chosen, taken = [*self.chosen, (best, place)], np.vstack([self.taken, best])
        return replace(self, region=region, taken=taken, untried=untried, chosen=chosen, gains=self.gains + gains)

    def batch(self, count: int, prospects: Prospects | None, shared: Sequence[int]) -> Self:
        for index in range(count):
            self = self._with_next(prospects, [] if index else list(shared))
        return self
