"""Draws synthetic rows, or stand-ins, from a model's predictions. An update uses them for rows that were not kept."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from stratagp.common.shapes import Cells, Rows
from stratagp.core.arrays import even_cells
from stratagp.core.parameters import replace
from stratagp.encoding.stored_rows import decoded
from stratagp.encoding.targets import Labels
from stratagp.fitted import FittedModel
from stratagp.fitted.coreset import Coreset
from stratagp.gp.pseudo_inputs import LIKE_NEW, PseudoInputs
from stratagp.likelihoods.shaped import TemperedSoftmax

_PER_ROW, _MOST_ROWS, _MOST_CELLS = 2, 40_000, 8_000_000
_N_STRATA = 8
# Synthetic rows are added to the kept rows only up to this total, so that they do not outweigh the real ones.
_ENOUGH_ROWS = 512


class StandIns(NamedTuple):
    """Synthetic rows with results, followed by any for failed runs."""

    rows: Coreset
    share: float  # that of the rows with results, in the total weight of the update's rows


def _inputs(old: FittedModel, count: int, seed: int) -> Rows:
    known = old.compared_rows
    x = known.rows[:count]
    if count > len(x):
        x = np.vstack([x, PseudoInputs.of(x, old.inputs.categories).draw(count - len(x), LIKE_NEW, seed)])
    x = np.resize(x, (count, x.shape[1]))
    return x[np.argsort(x[:, known.times[0]])] if known.times else x


def _balanced_labels(chances: Float[np.ndarray, "rows classes"], x: Rows, generator: np.random.Generator) -> Cells:
    """Draw a class for each row in turn, biased against the classes that similar rows have had too often so far.

    The labels' noise then cancels in any smooth function of the inputs, so a refit recovers the same probabilities.
    """
    scaled = x / np.sqrt(x.shape[1])
    waves = np.cos(scaled @ generator.normal(size=(x.shape[1], 64)) + generator.uniform(0, 2 * np.pi, 64))
    features, labels = np.c_[np.ones(len(x)), scaled[:, :256], waves / 4] / 2, np.zeros((len(x), 1))
    scores = np.log(chances) + generator.gumbel(size=chances.shape)
    surplus = np.zeros((features.shape[1], chances.shape[1]))
    for row in generator.permutation(len(x)):
        labels[row] = label = np.argmax(scores[row] - features[row] @ surplus)
        surplus += np.outer(features[row], (np.arange(chances.shape[1]) == label) - chances[row])
    return labels


def _targets(old: FittedModel, x: Rows, share: float, generator: np.random.Generator) -> Cells:
    """Draw targets for the synthetic rows x, in a way that makes their noise largely cancel.

    `share` is the share of the update's total row weight that these rows will have.
    """
    if isinstance(old.targets, Labels):
        # Drawn labels would lose a weak dependence on the inputs. So it is amplified here, and scaled back after the
        # fit by `as_sure_as_before`.
        logs = np.log(np.maximum(old.probabilities(x), 1e-12))
        pattern = logs - logs.mean(axis=0)
        factor = np.clip(1 / (np.std(pattern - pattern.mean(axis=1, keepdims=True)) + 1e-12), 1, 5)
        factor **= share if isinstance(old.model.likelihood, TemperedSoftmax) else 0
        return _balanced_labels(softmax(logs + (factor - 1) * pattern, axis=1), x, generator)
    # The draws are stratified: within a cluster of neighbours, each row gets a different range of quantiles.
    strata = np.zeros(len(x), int)
    for cell in even_cells(x, -(-len(x) // _N_STRATA)):
        strata[cell] = generator.permutation(_N_STRATA)[: len(cell)]
    draws = old.distribution(x).sample(8 * _N_STRATA, generator).reshape(8 * _N_STRATA, len(x), -1)
    return np.sort(draws, axis=0)[8 * strata + generator.integers(8, size=len(x)), np.arange(len(x))]


def _earlier(count: int, *times: Float[np.ndarray, " rows"] | None) -> Float[np.ndarray, " count"]:
    first = min((part.min() for part in times if part is not None), default=0.0)
    return first - np.arange(count, 0, -1)


def _failed_inputs(old: FittedModel, n_results: int, generator: np.random.Generator) -> Rows:
    """Return inputs at which runs fail, in the right proportion to `n_results` runs that gave a result."""
    if old.failures is None or not n_results:
        return np.zeros((0, old.inputs.width))
    x = old.failures.x
    if old.holds_rows:
        return x[old.failures.sites.targets > 0]
    chances = old.chance_of_failure(x)
    count = max(round(n_results * chances.sum() / np.sum(1 - chances)), 1)
    # The probabilities are blurred at the edge of a failing region. Squaring stops each update from blurring it more.
    ends = np.cumsum(chances**2)
    return x[np.searchsorted(ends, ends[-1] * (np.arange(count) + generator.random()) / count)]


def _count(old: FittedModel, kept: Coreset | None, uses_summary: bool) -> int:
    """Return how many synthetic rows to draw: two per row that no kept row represents, and more if few are kept."""
    if old.known_rows is None or (kept and kept.summary and uses_summary):
        return 0
    count = _PER_ROW * max((old.n_rows or 0) - (kept.n_seen if kept else 0), 0)
    if kept:
        # A sparse model keeps few rows beside its summary. A model that cannot use the summary needs synthetic rows for
        # all that it summarised.
        count += min(_PER_ROW * kept.n_left_out, _MOST_ROWS if kept.summary else max(_ENOUGH_ROWS - len(kept), 0))
    if count and not kept and isinstance(old.targets, Labels):
        # A label holds little information. With few stand-ins, each update would forget part of the old model.
        count = max(count, _ENOUGH_ROWS)
    return min(count, _MOST_ROWS, _MOST_CELLS // old.inputs.width)


def draw_stand_ins(old: FittedModel, kept: Coreset | None, new: Coreset, is_sparse: bool, seed: int) -> StandIns | None:
    """Draw synthetic rows from the old model to replace its discarded rows, or return None if none are needed.

    Failed runs are replaced too. Each stand-in is a group of its own, and comes before all other rows in time.
    """
    generator, lost_failures = np.random.default_rng(seed), kept is not None and not kept.keeps_failures
    count = _count(old, kept, uses_summary=is_sparse)
    failed = _failed_inputs(old, count + (len(kept) if kept and lost_failures else 0), generator)
    if kept and not count + len(failed):
        return None
    # The stand-ins' total weight is at most four times the old model's number of rows, so that new rows still count.
    weight = 1.0 if kept or not count else min(4 * (old.n_rows or count) / count, 1.0)
    share = weight * count / (weight * count + new.weight.sum() + (kept.weight.sum() if kept else 0))
    like, size = kept or new, count + len(failed)
    frame, x = decoded(old.inputs, np.vstack([_inputs(old, count, seed), failed]), like.inputs)
    targets, has_failed = np.full((size, like.targets.shape[1]), np.nan), np.arange(size) >= count
    if count:
        targets[:count] = _targets(old, x[:count], share, generator)
    # A unit that never fails is recorded as still running at a time no shorter than any that was observed.
    longest = getattr(old.model.likelihood, "horizon", np.inf) / 10
    noise_std = np.zeros(targets.shape)
    if not isinstance(old.targets, Labels):
        noise_std += np.sqrt(old.known_variance(size)) * old.numbers.scale.scale
    has_groups = like.groups is not None or (not kept and old.held_out_unit == "groups")
    has_times = like.times is not None or (not kept and old.held_out_unit == "later rows")
    drawn = Coreset(
        frame,
        np.minimum(targets, longest),
        noise_std,
        censoring=1.0 * (targets > longest),
        weight=np.full(size, weight),
        # Synthetic rows are drawn anew for each update. Only those that replace lost failed runs are kept.
        stands_for=1.0 * (has_failed & lost_failures),
        has_failed=has_failed,
        n_seen=count,
        groups=np.array([f"stand-in {old.n_rows} {row}" for row in range(size)], object) if has_groups else None,
        times=_earlier(size, new.times, like.times) if has_times else None,
        fidelity=None if like.fidelity is None else np.full(size, like.fidelity.max()),
    )
    return StandIns(drawn, share)


def as_sure_as_before(new: FittedModel, old: FittedModel, stand_ins: StandIns) -> FittedModel:
    """Scale a default classifier's logits to match the old ones at the stand-ins, in proportion to their share.

    A refit applies the prior a second time. Its calibration on held-out stand-ins also lowers its confidence, since
    their noise cancels that of the others. Without this step, every update would pull the probabilities further towards
    the classes' shares.
    """
    likelihood = new.model.likelihood
    if not isinstance(likelihood, TemperedSoftmax) or len(new.labels.classes) != len(old.labels.classes):
        return new
    inputs = stand_ins.rows.inputs[:2048]
    logs = np.log([each.probabilities(each.inputs.transform(inputs)) + 1e-3 for each in (old, new)])
    logs -= logs.mean(axis=1, keepdims=True)
    before, after = logs - logs.mean(axis=2, keepdims=True)
    slope = np.clip(np.sum(before * after) / (np.sum(after**2) + 1e-12), 0.1, 10)
    likelihood = replace(likelihood, gain=likelihood.gain * slope**stand_ins.share)
    return dataclasses.replace(new, model=replace(new.model, likelihood=likelihood))
