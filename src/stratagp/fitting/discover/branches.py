"""Finding noise with two branches, as when an unrecorded switch moves some rows by a fixed amount."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from stratagp.common.shapes import Column
from stratagp.core.batch import Batch
from stratagp.fitting.discover.pilot import Pilot
from stratagp.gp import Sites
from stratagp.gp.experts import condition
from stratagp.gp.views import View
from stratagp.likelihoods.calibrated import N_OFFSETS

Pair = Float[np.ndarray, " 2"]
_FEWEST_ROWS, _FEWEST_VALUES, _MOST_SCREENED_ROWS, _N_ROUNDS = 40, 20, 400, 4
_LEAST_SHARE, _LEAST_GAIN = 0.1, 8.0  # the latter in nats
# In standard deviations of the noise within a branch: for a hint, and for each row's branch to be beyond question.
_HINTED_DISTANCE, _LEAST_DISTANCE = 3.0, 5.0


class _Mixture(NamedTuple):
    shares: Pair
    means: Pair
    std: float
    gain: float  # over one normal
    chances: Float[np.ndarray, "rows 2"]

    def is_split(self, distance: float) -> bool:
        is_likelier = self.shares.min() > _LEAST_SHARE and self.gain > _LEAST_GAIN * distance / _LEAST_DISTANCE
        return bool(is_likelier and np.ptp(self.means) > distance * self.std)


def _two_normals(errors: Column) -> _Mixture:
    """Of one variance, by EM."""
    chances = np.eye(2)[1 * (errors > errors.mean())] + 1e-9
    for _ in range(30):
        shares, means = chances.mean(axis=0), errors @ chances / chances.sum(axis=0)
        std = np.sqrt(np.sum(chances * (errors[:, None] - means) ** 2) / len(errors)) + 1e-9
        logs = np.log(shares / std) - 0.5 * ((errors[:, None] - means) / std) ** 2
        chances = softmax(logs, axis=1) + 1e-9
    gain = logsumexp(logs, axis=1).sum() + len(errors) * (np.log(errors.std() + 1e-9) + 0.5)
    return _Mixture(shares, means, std, gain, chances)


class Branches(NamedTuple):
    of_rows: Column  # each row's own offset
    offsets: Float[np.ndarray, " draws"]  # equally likely ones for a new row


def find_branches(view: View, rows: Batch, seed: int) -> Branches | None:
    """The rows have one target, with no empty cell."""
    if len(rows.x) < _FEWEST_ROWS or len(np.unique(rows.y)) < _FEWEST_VALUES:
        return None

    def errors(some: Batch, offsets: Column | float = 0.0) -> Column:
        pilot = Pilot.fit(view, some.x, Sites.of(some.y - np.reshape(offsets, (-1, 1)), some.weight), seed)
        return (some.y - condition(*pilot).left_out.mean)[:, 0]

    if not _two_normals(errors(rows.sample(_MOST_SCREENED_ROWS, seed))).is_split(_HINTED_DISTANCE):
        return None
    mixture = _two_normals(plain := errors(rows))
    for _ in range(_N_ROUNDS):
        mixture = _two_normals(branched := errors(rows, mixture.chances @ mixture.means))
    # If the inputs say which branch is likelier, fixed shares would cost the mean what they say.
    if not mixture.is_split(_LEAST_DISTANCE) or branched.std() > 1.01 * plain.std():
        return None
    # The golden ratio spreads each branch evenly over a prediction's draws.
    ranks = np.argsort(np.argsort(np.arange(N_OFFSETS) * 0.618 % 1))
    offsets = mixture.means[1 * (ranks + 0.5 > N_OFFSETS * mixture.shares[0])]
    return Branches(mixture.means[mixture.chances.argmax(axis=1)], offsets)
