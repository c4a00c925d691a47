"""Finding the targets that neither noise nor a pattern explains, such as typing errors. See docs/mathematics.md."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from stratagp.common.errors import DataWarning
from stratagp.common.messages import quoted
from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import by_blocks, row_blocks
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Numbers
from stratagp.fitting.discover.patterns import Mask, in_a_pattern, is_upper_mode
from stratagp.fitting.discover.pilot import PILOT_ROWS, Pilot
from stratagp.gp import Posterior, Sites
from stratagp.gp.deep.backend import Backend
from stratagp.gp.kernel import squared_distances
from stratagp.gp.sites import Places

_FEWEST_ROWS, _MOST_SHARE, _FALSE_ALARMS = 15, 0.1, 0.01
_N_NEIGHBOURS = 16
# As multiples of the median absolute error.
_SUSPECT_ERROR, _LARGE_ERROR = 7.0, 5.0


def _pilot(x: Rows, y: Column, is_trusted: Mask) -> tuple[Posterior, Places]:
    """Return a GP on some of the trusted rows, and those rows. y must be standardised."""
    held = np.random.default_rng(0).permutation(np.flatnonzero(is_trusted))[:PILOT_ROWS]
    return Pilot.fit(x[held], sites := Sites.of(y[held])).given(x[held], sites), held


def _errors(x: Rows, y: Column, is_trusted: Mask) -> tuple[Column, Column, Rows]:
    """Predict each row from other, trusted rows.

    Return the prediction, its error as a multiple of the median error, and the inputs divided by the GP's lengthscales.
    """
    y = (y - y[is_trusted].mean()) / (y[is_trusted].std() or 1)
    gp, held = _pilot(x, y, is_trusted)
    left_mean, left_variance = gp.leave_one_out()
    left_variance = np.maximum(left_variance - gp.kernel.noise, 0)
    mean = np.concatenate(Backend().map(lambda block: gp.mean(x[block]), row_blocks(len(x), 16_384)))
    errors, variance = y - mean, np.full(len(y), np.median(left_variance))
    # To save time, the exact variance is computed only for rows with a large error.
    large = np.flatnonzero(np.abs(errors) > 4 * np.median(np.abs(errors)))
    for block in row_blocks(len(large), PILOT_ROWS) if len(large) else ():
        variance[large[block]] = gp.marginals(x[large[block]])[1]
    errors[held], variance[held] = y[held] - left_mean, left_variance
    mean[held] = left_mean
    errors /= np.sqrt(variance + gp.kernel.noise)
    return mean, errors / (np.median(np.abs(errors[is_trusted])) + 1e-12), gp.scaled(x).stationary


def _neighbours(places: Rows, rows: Places, among: Places, count: int) -> Places:
    """Return the nearest other rows to each of `rows`. A very large table is thinned first."""
    pool, found = among[:: -(-len(among) // 30_000)], []
    for block in row_blocks(len(rows), 128):
        distances = np.where(rows[block, None] == pool, np.inf, squared_distances(places[rows[block]], places[pool]))
        found.append(pool[np.argpartition(distances, count - 1)[:, :count]])
    return np.vstack(found)


def _beyond_a_gap(sizes: Column, most_rows: int) -> Mask:
    """Mark the largest sizes, if a gap separates them from the rest that would be rare even in a power-law tail.

    Under a power law, k times the spacing between the k-th and the next largest logarithm is exponential (Rényi's
    representation). Its mean is estimated from the next spacings, so a heavy tail needs a wider gap. In a large table,
    a few rows lie in any gap. So the gap below k rows is a run of k / 10 spacings.
    """
    n_next = int(np.clip(len(sizes) // 5, 5, 30))
    largest = np.sort(sizes)[::-1][: 3 * most_rows + n_next + 1]
    spacings = -np.arange(1, len(largest)) * np.diff(np.log(np.maximum(largest, 1e-100)))
    ranks, sums = np.arange(1, most_rows + 1), np.r_[0, np.cumsum(spacings)]
    in_gap = np.ceil(ranks / 10).astype(int)
    gap_ends = ranks - 1 + in_gap
    ends = np.minimum(gap_ends + np.maximum(n_next, 2 * ranks), len(spacings))
    # The floor of 1/4 allows for a tail that falls only as the fourth power, however light the sample's tail looks.
    usual = np.maximum((sums[ends] - sums[gap_ends]) / (ends - gap_ends), 0.25)
    # A heavy tail also has wider spacings than the bulk of the rows. So that it is not taken for a gap, a run of
    # several spacings is compared with twice the mean spacing of the larger sizes too.
    usual = np.maximum(usual, (in_gap > 1) * 2 * sums[ranks - 1] / ranks)
    # The ratio of two means of exponential variables has an F distribution.
    chances = fdtrc(2 * in_gap, 2 * (ends - gap_ends), (sums[gap_ends] - sums[ranks - 1]) / in_gap / usual)
    # Rank k gets the share 1 / (k (k + 1)) of the false-alarm rate, and these shares add up to 1.
    if not len(gaps := np.flatnonzero(chances < _FALSE_ALARMS / (ranks * (ranks + 1)))):
        return np.zeros(len(sizes), bool)
    return sizes >= largest[gaps[-1] + np.argmax(spacings[gaps[-1] : gap_ends[gaps[-1]]])]


def _unexplained(x: Rows, context: Rows, y: Column, is_suspect: Mask, is_apart: Mask | bool = False) -> Mask:
    """Mark the suspects whose errors lie beyond a gap, and that follow no pattern in x or in the `context`.

    `context` holds the rows' groups and times. `is_apart` marks suspects whose targets themselves lie beyond a gap, for
    which any large error is enough.
    """
    if not is_suspect.any() or is_suspect.mean() > _MOST_SHARE:
        return np.zeros(len(y), bool)
    predicted, errors, places = _errors(x, y, ~is_suspect)
    is_large = np.abs(errors) > _LARGE_ERROR
    is_found = is_suspect & is_large & (is_apart | _beyond_a_gap(np.abs(errors), int(_MOST_SHARE * len(y))))
    for sign in (1, -1):
        if (is_own := is_found & (sign * errors > 0)).any():
            is_odd = sign * errors > max(_LARGE_ERROR, 0.5 * np.abs(errors[is_own]).min())
            is_explained = is_upper_mode(y, sign * predicted, is_odd) or in_a_pattern(np.c_[x, context], is_odd)
            is_found &= ~(is_own & is_explained)
    if not len(found := np.flatnonzero(is_found)):
        return is_found
    # Near a true peak, the neighbours err in the same direction. If many do, no row is taken for an outlier.
    own, beside = errors[found], errors[_neighbours(places, found, np.arange(len(y)), 1)[:, 0]]
    return is_found & (np.mean(beside * np.sign(own) > np.maximum(_LARGE_ERROR, 0.05 * np.abs(own))) <= 0.3)


def _is_far(y: Column, others: Cells) -> Mask:
    """Return whether y lies outside the middle 80% of `others` by more than the width of that range.

    About 1 in 10,000 normal values does.
    """
    low, high = np.quantile(others, [0.1, 0.9], axis=-1)
    return (np.abs(y - (low + high) / 2) > 1.5 * (high - low)) & (high > low)


def _without_skew(y: Column, is_usual: Mask) -> Column:
    """Return log(y + c), with the largest c that removes the skew of the `is_usual` values, or y if they have none."""
    above, curved = y - y[is_usual].min(), y
    for gap in np.mean(above[is_usual]) * np.array([8, 4, 2, 1, 0.5, 0.25, 0.1, 0.03]):
        usual = curved[is_usual] - curved[is_usual].mean()
        if np.mean(usual**3) < 0.25 * usual.std() ** 3:
            break
        curved = np.log1p(np.maximum(above, 0) / gap) + np.minimum(above, 0) / gap
    return curved


def _far_from_all(x: Rows, context: Rows, y: Column) -> Mask:
    """Find outliers so extreme that they would decide the target's transform.

    Their errors are measured on a scale that suits the other values.
    """
    y = y / (np.abs(y).max() or 1)
    if not (is_far := _is_far(y, y)).any():
        return is_far
    y = y * (np.sign(np.mean(np.sign(y - np.median(y))[is_far])) or 1)
    is_apart = _beyond_a_gap(np.abs(y - np.median(y)), is_far.sum())
    return _unexplained(x, context, _without_skew(y, ~is_far), is_far, is_apart)


def _far_from_neighbours(x: Rows, context: Rows, y: Column) -> Mask:
    """Find targets that differ greatly from those of similar rows.

    A row beside a jump has a large error too, but is kept because some of its neighbours have similar targets.
    """
    _, errors, places = _errors(x, y, np.ones(len(y), bool))
    is_suspect = np.abs(errors) > _SUSPECT_ERROR
    if len(suspects := np.flatnonzero(is_suspect)) and is_suspect.mean() <= _MOST_SHARE:
        # Suspects are compared only with unsuspected rows, so that two adjacent outliers cannot hide each other.
        others = np.flatnonzero(~is_suspect)
        near = _neighbours(places, suspects, others, min(_N_NEIGHBOURS, len(others)))
        is_suspect[suspects] = _is_far(y[suspects], y[near])
    return _unexplained(x, context, y, is_suspect)


def _without(data: Dataset, x: Rows, values: Cells, find: Callable[[Rows, Rows, Column], Mask]) -> Dataset:
    """Return the data with each outlying target cell set to NaN.

    The function `find` marks the outliers in one column of `values`, which are the targets or a transform of them.
    """
    groups = None if data.groups is None else np.unique(data.groups.astype(str), return_inverse=True)[1]
    context = np.column_stack([x[:, :0], *(each for each in (groups, data.times) if each is not None)])
    targets = data.targets.copy()
    for output, (y, censoring, noise_std) in enumerate(zip(values.T, data.censoring.T, data.noise_std.T, strict=True)):
        is_measured = data.used & ~np.isnan(y) & (censoring == 0)
        distinct, counts = np.unique(y[is_measured], return_counts=True)
        # A value that most rows share, and rows with a large known error, would distort the spread of the others.
        is_plain = ~np.isin(y, distinct[counts > counts.sum() / 2]) & (noise_std <= np.median(noise_std))
        if len(rows := np.flatnonzero(is_measured & is_plain)) >= _FEWEST_ROWS:
            found = rows[find(x[rows], context[rows], y[rows])].tolist()
            # On different hardware, the processes that share a stream could settle a close call differently.
            targets[current_process_group().gather_values(found)[0] if data.stream else found, output] = np.nan
    return replace(data, targets=targets)


def without_outliers(
    x: Rows, data: Dataset, encoder_for: Callable[[Dataset], Numbers]
) -> tuple[Dataset, Numbers, list[str]]:
    """Set outlying targets to NaN. Return that data, a target encoder fitted to it, and sentences on what was found."""
    first = _without(data, x, data.targets, _far_from_all)
    numbers, findings = encoder_for(first), []
    clean = _without(first, x, numbers.scale.to_model(first.targets), _far_from_neighbours)
    for name, is_lost in zip(data.target_names, (np.isnan(clean.targets) > np.isnan(data.targets)).T, strict=True):
        if is_lost.any():
            where = data.rows_in_words(np.flatnonzero(is_lost))
            where = f"about {100 * is_lost.mean():.2g}% of the rows" if data.stream else where
            findings.append(
                f"The target {quoted(name)} is set aside in {where}, since neither noise nor a pattern in the inputs "
                'explains its value there. If the values are right, give likelihood="gaussian".'
            )
            warnings.warn(findings[-1], DataWarning, stacklevel=6)
    if not np.array_equal(first.targets, clean.targets, equal_nan=True):
        numbers = encoder_for(clean)
    return clean, numbers, findings


def stream_screen(sample: Batch, had_outliers: bool) -> Callable[[Batch, Cells], Batch]:
    """Return a function that marks a streamed target as missing if its error far exceeds any that the sample kept.

    If the sample had outliers, the errors are those of a small GP. If not, only gross errors need be caught, and the
    distance from the target's mean shows those at no cost.
    """
    seen = zip(sample.y.T, sample.observed.T > 0, strict=True)
    pilots = [_pilot(sample.x, y, is_seen)[0] for y, is_seen in seen if had_outliers]

    def sizes(rows: Batch) -> Cells:
        means = np.transpose([by_blocks(gp.mean, rows.x) for gp in pilots]) if pilots else 0
        return np.abs(rows.y - means) * rows.observed

    largest = sizes(sample).max(axis=0)
    limits = np.where(largest > 0, (2 if had_outliers else 10) * largest, np.inf)

    def screened(rows: Batch, censoring: Cells) -> Batch:
        is_kept = (sizes(rows) <= limits + 4 * np.sqrt(rows.known_variance)) | (censoring != 0)
        return rows._replace(y=rows.y * is_kept, observed=rows.observed * is_kept)

    return screened
