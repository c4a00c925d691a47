"""The predictive distribution of a model of the layer below."""

import pickle

import numpy as np
import pytest
from samples import base, perturbed
from scipy import stats
from test_chains import predicted as chain_distribution

from stratagp.likelihoods import Gaussian, Heteroscedastic, Softmax
from stratagp.models import Predictor, build_deep_gp

X, _ = base(20)
Y = np.sin(X)


def predictor_of(likelihood, n_outputs=2):
    return Predictor(perturbed(build_deep_gp(X, likelihood, n_outputs=n_outputs, n_inducing=4)))


def test_two_outputs_are_both_predicted():
    predictor = predictor_of(Gaussian([0.1, 0.4], floor=0))
    mean, variance = (moment[..., 0] for moment in predictor.marginals(X))
    for latent, noise in ((True, 0), (False, [0.1, 0.4])):
        expected = stats.norm.logpdf(Y, mean, np.sqrt(variance + noise)).sum(axis=1)
        np.testing.assert_allclose(predictor.distribution(X, latent=latent).log_prob(Y), expected)


@pytest.mark.parametrize(
    ("likelihood", "n_outputs", "columns"),
    [(Heteroscedastic(), 1, 0), (Heteroscedastic(), 2, [0, 1]), (Softmax(3), 1, [0, 1, 2])],
)
def test_a_noise_gp_is_no_output_and_each_class_is_one(likelihood, n_outputs, columns):
    predictor = predictor_of(likelihood, n_outputs)
    expected = predictor.marginals(X)[0].mean(axis=2)[:, columns]
    np.testing.assert_allclose(predictor.distribution(X, latent=True).mean, expected, strict=True)


@pytest.mark.parametrize("is_chain", [False, True])
def test_a_distribution_and_its_blocks_can_be_pickled(is_chain):
    whole = chain_distribution(np.full(3, np.nan)) if is_chain else predictor_of(Gaussian()).distribution(X)
    unused = pickle.dumps(whole)
    [(_, block)] = whole.blocks()
    for content in (unused, pickle.dumps(whole), pickle.dumps(block)):
        back = pickle.loads(content)
        np.testing.assert_array_equal(back.mean_and_std(), whole.mean_and_std())
        np.testing.assert_array_equal(back.log_prob(0.3), whole.log_prob(0.3))


def test_targets_pass_through_align():
    plain, aligned = (predictor_of(Gaussian()).distribution(X) for _ in range(2))
    aligned.align = np.fliplr
    [(_, block)] = pickle.loads(pickle.dumps(aligned)).blocks()
    for distribution in (aligned, block):
        for score in ("log_prob", "cdf", "crps"):
            np.testing.assert_array_equal(getattr(distribution, score)(Y[:, ::-1]), getattr(plain, score)(Y))
