"""The tempering sampler, the rare-event weights and the misfit's density, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stratagp.analysis.misfit import Misfit
from stratagp.analysis.rare_events import proposal_for
from stratagp.analysis.tempering import sample_posterior


def test_tempering_keeps_two_narrow_modes_in_their_ratio():
    def log_likelihood(z):
        return np.logaddexp(*(stats.norm.logpdf(z[:, 0], centre, 0.02) for centre in (-1.2, 0.3))) - 50 * z[:, 1] ** 2

    points, has_ended = sample_posterior(log_likelihood, 3, 1000, np.random.default_rng(0))
    odds = stats.norm.pdf(-1.2) / stats.norm.pdf(0.3)
    assert has_ended and np.mean(points[:, 0] < 0) == pytest.approx(odds / (1 + odds), abs=0.06)
    assert points[:, 1:].std(axis=0) == pytest.approx([101**-0.5, 1], rel=0.1)


@pytest.mark.parametrize(("width", "edge"), [(1, 3.0), (2, 5.3), (10, 4.5), (30, 4.0)])
def test_a_rare_event_with_two_sides_has_its_chance(width, edge):
    def margins(z):
        return np.abs(z.sum(axis=1))[None] / np.sqrt(width) - edge

    generator = np.random.default_rng(0)
    points, weights = proposal_for(margins, width, generator).sample(2**15, generator)
    assert (margins(points)[0] > 0) @ weights == pytest.approx(2 * stats.norm.sf(edge), rel=0.1)


@given(st.sampled_from([1, 7, 60]), st.integers(0, 99))
def test_the_misfit_is_a_joint_normal(n_cells, seed):
    generator, at = np.random.default_rng(seed), np.linspace(0, 1, n_cells)
    errors, discrepancy = (np.exp(-((at[:, None] - at) ** 2) / length) for length in (0.5, 2))
    measured = generator.normal(size=n_cells)
    means = generator.normal(size=(2, n_cells))
    scores = generator.normal(size=(2, 2))
    misfit = Misfit.of(measured, np.full(n_cells, 0.5), np.full(n_cells, 4.0), errors, discrepancy)
    stds = np.c_[[0.2, 0.9]]
    exact = [
        stats.multivariate_normal(
            mean, 0.25 * np.eye(n_cells) + std**2 * errors + (0.6 * size) ** 2 * discrepancy
        ).logpdf(measured)
        for mean, std, size in zip(means, stds, misfit.factors(scores)[1], strict=True)
    ]
    assert np.diff(misfit.log_likelihood(means, stds + 0 * means, scores)) == pytest.approx(np.diff(exact), abs=1e-2)
