"""What to fit: a pure function from the arguments and a table's facts to a `Plan`. See docs/choosing.md.

Every threshold on a table's size that chooses between models is here.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.messages import listed
from stratagp.fitting.settings import DeepSettings, chooses_kernel, hidden_widths
from stratagp.gp.ascent import RATE
from stratagp.gp.bound import BLOCK_ROWS
from stratagp.gp.experts import MOST_DENSE_ROWS
from stratagp.gp.views import Kind, described

SiteKind = Literal["normal", "student_t", "probit", "indicator"]
# Up to here a linear model may win, and the sparse model is solved over the very draws that prediction uses.
SMALL_TABLE_ROWS = 2048
# These bound the rows of the exact components, and with them the time and the memory of a fit.
_MOST_HELD_ROWS, _MOST_HELD_CELLS, _FEWEST_HELD_ROWS = 50_000, 16_000_000, 40
CORESET_ROWS = 2000
# Each target has components of its own, and under the probit each class has a factorisation of its own.
MOST_TARGETS, _MOST_PROBIT_CLASSES = 19, 12
# Each output's own covariance costs the sparse model as much again as its last layer.
MOST_FULL_OUTPUTS = 4
# Folds are a quarter of the rows, up to the largest. They are run until enough rows have been held out.
N_FOLDS, _LARGEST_FOLD, _ENOUGH_HELD_OUT = 4, 3000, 1000
# From here, training that has missed one fold is as good as training that has not.
FEWEST_ROWS_TO_SPARE = 6000
# The lead's variance comes from no more rows than this.
MOST_VARIANCE_ROWS = 512
# A step's cost is cubic in its rows.
_LARGEST_BLOCK = 1024
_N_UNITS = 8
# Compression tries ever more pseudo-inputs, up to two for each row, or four for a small table, and these bounds.
_COMPRESSED_SIZES, _MOST_POINTS, _MOST_POINT_CELLS = (128, 512, 2048, 8192), 32_768, 8_000_000
_SITES_IN_WORDS = {
    "probit": " (probit)",
    "indicator": " (regression on the classes)",
    "student_t": " (Student's noise)",
}
_STACKED_LIKELIHOODS = ("auto", "gaussian", "student_t", "softmax")


class Facts(NamedTuple):
    n_rows: int  # all that the model has seen
    width: int
    n_numbers: int  # of the features
    n_targets: int = 1
    n_classes: int = 0
    is_streamed: bool = False
    continues_sparse: bool = False  # whether a checkpoint or an update brings a sparse model that must be kept
    has_sites: bool = False  # whether the targets stand for a likelihood, which is calibrated in its own way
    has_clock: bool = False  # whether the rows' time is among the inputs


class Candidate(NamedTuple):
    """A collapsed GP."""

    view: Kind
    n_units: int
    sites: SiteKind
    has_trend: bool = False

    def __str__(self) -> str:
        return described(self.view, self.n_units) + _SITES_IN_WORDS.get(self.sites, "")


@dataclass(frozen=True)
class Training:
    """Of the collapsed candidates."""

    max_steps: int
    fewest_steps: int
    block_rows: int
    learning_rate: float
    early_stopping: bool
    ard: bool
    dtype: str


@dataclass(frozen=True)
class Plan:
    has_sparse: bool  # whether the sparse deep GP leads. If not, the first of the candidates does
    candidates: tuple[Candidate, ...]
    training: Training
    held_rows: int  # the most that the candidates may hold
    n_ramps: int  # for each number, in the steps view
    calibration: Literal["shape", "scale", "none"]
    reasons: tuple[str, ...]


def _named_likelihood(settings: DeepSettings) -> str:
    return settings.likelihood if isinstance(settings.likelihood, str) else type(settings.likelihood).__name__


def sparse_arguments(settings: DeepSettings) -> list[str]:
    """Those of the arguments that ask for the sparse model alone."""
    given = {
        "n_inducing": settings.n_inducing is not None,
        "kernel": not chooses_kernel(settings),
        "covariance": settings.covariance != "auto",
        "latent_dim": settings.latent_dim > 0,
        "image_shape": settings.image_shape is not None,
        "inference": settings.inference != "dsvi",
        "recipe": settings.recipe != "tuned",
        f"the {_named_likelihood(settings)} likelihood": _named_likelihood(settings) not in _STACKED_LIKELIHOODS,
    }
    return [name for name, is_given in given.items() if is_given]


def refuse_conflicts(settings: DeepSettings, classifies: bool) -> None:
    is_baseline = (settings.recipe, settings.inference) != ("tuned", "dsvi")
    conflicts = {
        "latent_dim is for numeric targets. Class probabilities can already favour several classes.": (
            classifies and settings.latent_dim
        ),
        "image_shape cannot be combined with recipe, inference or latent_dim.": (
            settings.image_shape is not None and (is_baseline or settings.latent_dim)
        ),
        "keep_rows=True keeps every row, and memory=0 keeps none. Give only one of them.": (
            settings.keep_rows and settings.memory == 0
        ),
        'Approximate EP loses its variances to rounding in float32. Leave dtype as "auto".': (
            settings.inference == "aep" and settings.dtype == "float32"
        ),
    }
    for message in (message for message, holds in conflicts.items() if holds):
        raise InputError(message)
    hidden_widths(settings, 2, 1)


def may_log(settings: DeepSettings, n_targets: int) -> bool:
    """Not if the user has said what form the function or its noise has, which holds in the target's own units."""
    if not sparse_arguments(settings):
        return settings.likelihood != "gaussian" and n_targets <= MOST_TARGETS
    is_tuned = (settings.recipe, settings.inference, _named_likelihood(settings)) == ("tuned", "dsvi", "auto")
    return is_tuned and chooses_kernel(settings) and not settings.image_shape and n_targets <= MOST_FULL_OUTPUTS


def fold_rows(n_rows: int) -> int:
    return min(-(-n_rows // N_FOLDS), _LARGEST_FOLD)


def n_folds(n_rows: int) -> int:
    """Of single rows. Groups and times always get all of their folds."""
    return -(-min(n_rows, _ENOUGH_HELD_OUT) // fold_rows(n_rows))


def n_draws(n_rows: int) -> int:
    """Of the lead's hidden layer. Each costs a factorisation, and many rows leave them little room to differ."""
    return 8 if n_rows <= MOST_VARIANCE_ROWS else 4 if n_rows <= SMALL_TABLE_ROWS else 2


def compressed_sizes(n_rows: int, width: int) -> list[int]:
    most = min(
        max(2 * n_rows, min(4 * n_rows, 4096)), _MOST_POINTS, max(_MOST_POINT_CELLS // width, _COMPRESSED_SIZES[1])
    )
    return [*(size for size in _COMPRESSED_SIZES if size < 0.7 * most), most]


def variance_points(n_rows: int) -> int:
    """Beside many rows, the variance of f is a small part of an error bar, and need not be so finely drawn."""
    return min(4 * n_rows, MOST_VARIANCE_ROWS if n_rows <= SMALL_TABLE_ROWS else MOST_VARIANCE_ROWS // 2)


def _candidates(settings: DeepSettings, facts: Facts, n_rows: int, n_ramps: int) -> tuple[Candidate, ...]:
    units = (hidden_widths(settings, 2, _N_UNITS) or [0])[0]
    if facts.n_classes:
        # The probit gives the better probabilities where classes overlap, and regression where they hardly do.
        link: SiteKind = "probit" if facts.n_classes <= _MOST_PROBIT_CLASSES else "indicator"
        tried = [
            Candidate("smooth", units, link),
            Candidate("steps", units, link, has_trend=True),
            Candidate("linear", 0, link),
        ]
        views: list[Kind] = ["smooth", "rough", "steps"]
        tried += [Candidate(view, 0, "indicator") for view in views[n_rows > SMALL_TABLE_ROWS :]]
    else:
        noise: SiteKind = "student_t" if settings.likelihood == "student_t" and not facts.has_sites else "normal"
        tried = [Candidate("smooth", units, noise), Candidate("rough", units, noise)]
        tried += [Candidate("steps", units, noise, has_trend=facts.has_sites), Candidate("linear", 0, noise)]
    tried.insert(1, Candidate("forecast", 0, tried[0].sites, has_trend=n_rows > MOST_DENSE_ROWS))
    suits = {
        "forecast": facts.has_clock and not facts.n_classes,
        "smooth": True,
        "rough": facts.n_numbers > 0,
        "steps": facts.n_numbers > 0 and n_ramps > 0,
        # Many rows show the other candidates a linear function well enough.
        "linear": n_rows <= SMALL_TABLE_ROWS,
    }
    return tuple(dict.fromkeys(candidate for candidate in tried if suits[candidate.view]))


def _training(settings: DeepSettings, n_rows: int, classifies: bool) -> Training:
    rate = settings.learning_rate or RATE
    # A smaller rate needs more steps.
    patience = float(np.clip(RATE / rate, 1, 10))
    return Training(
        max_steps=settings.max_steps or round(600 * patience),
        fewest_steps=round(patience * np.interp(n_rows, [500, 5000], [30, 140 if classifies else 240])),
        block_rows=min(settings.batch_size or BLOCK_ROWS, _LARGEST_BLOCK),
        learning_rate=rate,
        early_stopping=settings.early_stopping is not False,
        ard=settings.ard,
        dtype=settings.dtype,
    )


def _calibration(settings: DeepSettings, facts: Facts, is_stacked: bool) -> Literal["shape", "scale", "none"]:
    likelihood, is_tuned = _named_likelihood(settings), (settings.recipe, settings.inference) == ("tuned", "dsvi")
    if facts.n_classes or facts.has_sites or facts.n_targets > MOST_TARGETS or settings.image_shape or not is_tuned:
        return "none"
    if likelihood == "gaussian" or (likelihood == "auto" and settings.latent_dim):
        return "scale"
    return "shape" if likelihood == "auto" or is_stacked else "none"


def plan_for(settings: DeepSettings, facts: Facts) -> Plan:
    most_rows = settings.memory if settings.keep_rows else None
    if most_rows is None:
        most_rows = int(np.clip(_MOST_HELD_CELLS // facts.width, CORESET_ROWS, _MOST_HELD_ROWS))
    n_rows, is_whole = min(facts.n_rows, most_rows), facts.n_rows <= most_rows and not facts.is_streamed
    n_ramps = min(
        max(int(np.sqrt(n_rows) / (1.5 if facts.n_classes else 2.5)), 4),
        64 if facts.n_classes else 24,
        512 // max(facts.n_numbers, 1),
    )
    named = sparse_arguments(settings)
    alone = {
        f"{listed(named)} {'ask' if len(named) > 1 else 'asks'} for it": named,
        f"there are more than {MOST_TARGETS} targets": facts.n_targets > MOST_TARGETS,
        f"memory={most_rows} leaves too few rows for exact components": not is_whole and most_rows < _FEWEST_HELD_ROWS,
    }
    leading = {
        "three layers or more were asked for": len(hidden_widths(settings, 2, 1)) > 1,
        f"exact components hold at most {most_rows:,} rows, and it learns from all": not is_whole,
        "it goes on from an earlier run": facts.continues_sparse,
    }
    training = _training(settings, n_rows, facts.n_classes > 0)
    plan = Plan(True, (), training, most_rows, n_ramps, _calibration(settings, facts, False), ())
    if why := [reason for reason, holds in alone.items() if holds]:
        return replace(plan, reasons=(f"The sparse deep GP stands alone, since {why[0]}.",))
    candidates, calibration = _candidates(settings, facts, n_rows, n_ramps), _calibration(settings, facts, True)
    reason = f"The {candidates[0]} leads. It gives the shape of each prediction, and the stack gives its mean."
    if facts.has_clock and not facts.n_classes:
        reason = "The deep GP or the forecast leads, whichever did better on later rows. The stack gives the mean."
    if why := [reason for reason, holds in leading.items() if holds]:
        reason = f"The sparse deep GP leads the stack, since {why[0]}."
    return replace(plan, has_sparse=bool(why), candidates=candidates, calibration=calibration, reasons=(reason,))
