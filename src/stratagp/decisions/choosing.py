"""Choosing a batch: one run at a time, each given those before it."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool

from stratagp.decisions.acquisition import Acquisition, Score
from stratagp.decisions.region import Region
from stratagp.decisions.search import promising_points, scores_of
from stratagp.decisions.space import Codes, Column, Space
from stratagp.gp.kernel import squared_distances

# As a share of each input's range. A run still matches its suggestion after rounding to four digits.
SAME_POINT = 1e-3
_SPREAD_POINTS, _SPREAD_TRIES = 256, 16
# Of many candidates, only the best for a batch's first run are scored again for the others.
_SHORTLIST = 4096
# Below this share of the results' range, an expected gain is rounding, and the run is spent on exploring.
_NO_GAIN = 1e-8


def is_new(space: Space, codes: Codes, taken: Codes, least_gap: float) -> Bool[np.ndarray, " points"]:
    blocks = np.array_split(codes, 1 + len(codes) * len(taken) // 2**20)
    return np.concatenate([space.gaps(block, taken).min(axis=1, initial=np.inf) > least_gap for block in blocks])


@dataclass
class Chooser:
    region: Region
    taken: Codes  # every run, with the pending ones
    options: Codes | None  # any candidates
    untried: np.ndarray  # the places among them of those that can still be chosen
    gains: list[float] = field(default_factory=list)  # that each modelled choice is expected to bring

    def _spread_out(self, generator: np.random.Generator) -> tuple[Codes, Column]:
        """Of a few random points, the one that is furthest from all others scores highest."""
        space, scores = (
            self.region.space,
            generator.random(_SPREAD_POINTS if self.options is None else len(self.untried)),
        )
        codes = self.region.sample(len(scores), generator) if self.options is None else self.options[self.untried]
        tries = np.argsort(-(scores := np.resize(scores, len(codes))))[:_SPREAD_TRIES]
        scores[tries] = 2 + squared_distances(*map(space.features, (codes[tries], self.taken))).min(axis=1, initial=1e9)
        return codes, scores

    def _scored(self, score: Score, leaders: Codes, generator: np.random.Generator) -> tuple[Codes, Column]:
        def of_codes(codes: Codes) -> Column:
            return score(self.region.space.features(codes))

        if self.options is None:
            return promising_points(of_codes, self.region, leaders, generator)
        scores = scores_of(of_codes, self.options[self.untried])
        kept = np.argsort(-scores, kind="stable")[: _SHORTLIST + len(self.taken)]
        self.untried = self.untried[kept]
        return self.options[self.untried], scores[kept]

    def _best(self, codes: Codes, scores: Column) -> int:
        """A point is repeated only once a space of steps and categories has run out."""
        fresh = self.options is not None or is_new(self.region.space, codes, self.taken, SAME_POINT)
        return int(np.lexsort([-scores, ~np.broadcast_to(fresh, len(codes))])[0])

    def next(
        self, view: Acquisition | None, leaders: Codes, acquisition: str, generator: np.random.Generator
    ) -> tuple[np.ndarray, int | None]:
        """A point's codes, and its place among any candidates."""
        if view is None:
            best = self._best(*(found := self._spread_out(generator)))
        else:
            if acquisition != "learn":
                score = (view.improvement_score if acquisition == "ei" else view.thompson_score)(generator)
                best = self._best(*(found := self._scored(score, leaders, generator)))
                expected = score if acquisition == "ei" else view.log_improvement
                self.gains.append(view.relative_gain(expected(self.region.space.features(found[0][[best]]))[0]))
            if acquisition == "learn" or (acquisition == "ei" and self.gains[-1] < _NO_GAIN):
                best = self._best(*(found := self._scored(view.log_information, leaders, generator)))
        self.taken = np.vstack([self.taken, chosen := found[0][best]])
        if self.options is None:
            return chosen, None
        place, self.untried = int(self.untried[best]), np.delete(self.untried, best)
        return chosen, place
