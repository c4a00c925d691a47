"""Finding the recipe to recommend: the allowed point that the model expects to do best while meeting the limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri_exp

from stratagp.decisions.acquisition import Acquisition
from stratagp.decisions.region import Region
from stratagp.decisions.search import Score, promising_points, scores_of
from stratagp.decisions.space import Codes, Column

# The chance of meeting the limits that a recipe should have. It is above 95%, to leave room for a window around it.
USUAL_CHANCE = 0.98
# If no point has that chance, the required chance is the highest one raised to this power, which is a little lower.
_SHORTFALL_POWER = 1.5
# A point's loss is raised by this many stds, so that of two equally good points the more certain one wins.
_CAUTION = 0.5
# The penalties on a point's score: for each probit by which it misses the required chance of meeting the limits, and
# for each unit by which its chance of failure exceeds the acceptable one.
_CHANCE_COST, _RISK_COST = 50.0, 500.0
_SHORTLIST = 512


def _probits(log_chances: Column | float) -> Column:
    """Convert log probabilities to probits, which change roughly linearly as a point moves towards a limit."""
    return ndtri_exp(np.minimum(log_chances, -1e-12))


@dataclass(frozen=True, eq=False)
class RecipeSearch:
    """The search for the best point under the models."""

    view: Acquisition  # The acquisition function, with all GPs of each outcome's mixture.
    region: Region
    runs: Codes  # The successful runs, moved into the region, best first.
    options: Codes | None  # The only other points that may be chosen, or None to search the whole region.
    seed: int

    def _best(self, score_by: Callable[[Acquisition], Score]) -> Float[np.ndarray, " inputs"]:
        """Return the point with the highest score. A few of the GPs find a shortlist, and all of them then score it."""
        rough, generator = score_by(self.view.thinned()), np.random.default_rng(self.seed)
        if self.options is None:
            codes, scores = promising_points(rough, self.region, self.runs[:3], generator)
        else:
            codes, scores = self.options, scores_of(rough, self.options)
        codes, score = np.vstack([self.runs, codes[np.argsort(-scores)[:_SHORTLIST]]]), score_by(self.view)
        scores = scores_of(score, codes)
        if self.options is None:
            polished = promising_points(score, self.region, codes[np.argsort(-scores)[:3]], generator, is_local=True)
            codes, scores = np.vstack([codes, polished[0]]), np.r_[scores, polished[1]]
        return codes[scores.argmax()]

    def _merit(self, losses: Float[np.ndarray, "points goals"]) -> Column:
        """Combine each point's losses into one score, for which higher is better.

        With several goals it is the log of the volume between the point and the reference point.
        """
        if losses.shape[1] < 2:
            return -losses.sum(axis=1)
        gains = self.view.reference - losses
        return np.sum(np.log(np.maximum(gains, 1e-3)) + np.minimum(gains, 0), axis=1)

    def _score(self, view: Acquisition, log_chance: float | None) -> Score:
        """Return the function that scores points by their merit, less a penalty for missing the required chance.

        If `log_chance` is None, the score is the chance of meeting the limits alone, as a probit.
        """

        def score(codes: Codes) -> Column:
            predicted = view.predict(codes)
            margin = _probits(view.log_chance_of_passing(predicted))
            cost = _RISK_COST * view.excess_risk(codes)
            if log_chance is None or not any(outcome.is_optimised for outcome in view.outcomes):
                return margin - cost
            cost += _CHANCE_COST * np.maximum(_probits(log_chance) - margin, 0)
            return self._merit(view.cautious_losses(predicted, _CAUTION)) - cost

        return score

    def log_chance(self, codes: Codes) -> Column:
        """Return the log probability that a run at each point is measured to meet every limit."""
        return self.view.log_chance_of_passing(self.view.predict(codes))

    def margin(self, recipe: Float[np.ndarray, " inputs"], level: float) -> Score:
        """Return a score that is negative at unsafe points.

        A point is unsafe if its chance of meeting the limits is below `level`, or if its excess risk of failure is
        higher than the recipe's.
        """
        own_risk = self.view.excess_risk(recipe[None])

        def score(codes: Codes) -> Column:
            risk = self.view.excess_risk(codes) - own_risk
            return np.where(risk > 0, -risk, _probits(self.log_chance(codes)) - _probits(np.log(level)))

        return score

    def recipe(self, chance: float = USUAL_CHANCE) -> Float[np.ndarray, " inputs"]:
        """Return the best point that meets the limits with this chance, or else with nearly the highest chance."""
        needed = np.log(chance)
        if self.log_chance(self.runs).max() >= needed:
            return self._best(lambda view: self._score(view, needed))
        safest = self._best(lambda view: self._score(view, None))[None]
        if (highest := self.log_chance(safest)[0]) < needed:
            needed = _SHORTFALL_POWER * highest
        search = replace(self, runs=np.vstack([safest, self.runs]))
        return search._best(lambda view: self._score(view, needed))
