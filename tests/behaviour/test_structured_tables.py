"""Idle columns, spectra, wrong labels, groups, hidden sources and small updates. STRATAGP_TEST_SEED draws others."""

import pytest
import structured_tables as cases

from stratagp import DeepGPRegressor

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::stratagp.DataWarning", "ignore::stratagp.FitWarning")


def test_an_idle_column_changes_nothing_by_leaving_its_range(generator):
    error, coverage, share_moved = cases.idle_columns(generator, 100).values()
    assert error < 0.35 and 0.85 < coverage < 0.98 and share_moved < 0.1


def test_a_weak_column_that_matters_is_still_followed_beyond_its_range(generator):
    X = generator.uniform(-1, 1, (100, 2))
    model = DeepGPRegressor(effort="quick").fit(X, X @ [20, 1] + 0.05 * generator.normal(size=100))
    assert model.predict([[0, 2]]) == pytest.approx(2, abs=0.4)


@slow
def test_a_weak_signal_in_spectra_is_found_as_partial_least_squares_finds_it(generator):
    (ratio,) = cases.spectra(generator, 40).values()
    assert ratio < 1.15


@slow
def test_a_logarithm_does_not_spoil_the_means_of_a_wide_table(generator):
    gain, coverage = cases.fingerprints(generator, 110).values()
    assert gain > -0.15 and 0.82 < coverage < 0.97


def test_a_boundary_is_found_through_wrong_labels(generator):
    (accuracy,) = cases.flipped_labels(generator, 200).values()
    assert accuracy > 0.88


def test_intervals_are_narrow_where_the_groups_agree(generator):
    excess, coverage = cases.random_slopes(generator, 240).values()
    assert 0.8 < excess < 1.7 and 0.84 < coverage < 0.96


@slow
def test_new_mixtures_of_the_sites_columns_are_as_uncertain_as_with_the_rows(generator):
    ratio, growth, coverage = cases.mixed_sites(generator, 100).values()
    assert 0.95 < ratio < 1.2 and growth > 1 and 0.75 < coverage < 0.995


@slow
def test_intervals_hold_for_new_sources_that_no_column_names(generator):
    coverage, gain = cases.hidden_sources(generator, 342).values()
    assert 0.84 < coverage < 0.985 and gain > -0.1


@slow
def test_small_updates_without_rows_do_not_wear_a_classifier_down(generator):
    (change,) = cases.small_updates(generator, 60).values()
    # A few new rows can mislead by chance. Wearing down, the loss would rise by over 0.1.
    assert change < 0.04
