"""What a kernel or likelihood makes of each kind of argument."""

import inspect

import jax
import numpy as np
import optax
import pytest
from samples import KEY, base

from stratagp import DeepGPRegressor, InputError, kernels
from stratagp import likelihoods as lk
from stratagp.kernels import RBF, Fixed, Positive
from stratagp.models import build_deep_gp
from stratagp.objectives import Batch, elbo
from stratagp.training import fit

KINDS = [RBF, kernels.RationalQuadratic, kernels.Periodic, kernels.Linear, kernels.White]
KINDS += [lk.Gaussian, lk.Heteroscedastic, lk.StudentT, lk.Poisson, lk.NegativeBinomial]
LEARNT = [(kind, name) for kind in KINDS for name in inspect.signature(kind.__init__).parameters]
LEARNT = [(kind, name) for kind, name in LEARNT if name not in ("self", "floor")]
NOT_LEARNT = [
    (lk.Gaussian, "floor", {}, 0.1),
    (lk.Heteroscedastic, "floor", {}, 0.1),
    (lk.Bernoulli, "epsilon", {}, 0.1),
    (lk.RobustMax, "epsilon", {"n_classes": 3}, 0.1),
    (lk.Softmax, "n_classes", {}, 3),
    (kernels.OnColumns, "stop", {"kernel": RBF(), "start": 0}, 1),
    (kernels.Patches, "stride", {"image_shape": (4, 4), "size": (2, 2)}, 2),
    (kernels.Patches, "size", {"image_shape": (4, 4)}, (2, 2)),
]
X, Y = base(12)


def model_with(part):
    kernel, likelihood = (RBF() + part, lk.Gaussian()) if isinstance(part, kernels.Kernel) else (RBF(), part)
    return build_deep_gp(X, likelihood, n_outputs=2, kernel=kernel, n_inducing=3)


@pytest.mark.parametrize(("kind", "name"), LEARNT)
def test_a_learnt_parameter_takes_each_form_or_names_the_fault(kind, name):
    plain, positive, fixed = (model_with(kind(**{name: value})) for value in (3.0, Positive(3.0), Fixed(3.0)))
    assert jax.tree.structure(positive) == jax.tree.structure(plain) != jax.tree.structure(fixed)
    held = [
        [
            part.value
            for part in jax.tree.leaves(model, lambda node: isinstance(node, Positive | Fixed))
            if hasattr(part, "value")
        ]
        for model in (plain, positive, fixed)
    ]
    for expected, *others in zip(*held, strict=True):
        np.testing.assert_allclose(others, np.array([expected, expected]), strict=True)
    data = Batch.of(X, np.ones((12, 2)))
    assert jax.eval_shape(elbo, fixed, data, KEY).per_row.shape == (12,)
    for bad in ("wide", None, {}, RBF(), -1, np.nan, Fixed(0.0)):
        with pytest.raises(InputError, match=f"^{name} must be"):
            kind(**{name: bad})
    for too_many in ([3.0] * 5, Fixed([3.0] * 5)):
        with pytest.raises(InputError, match=r"has 5 values|must be one number"):
            model_with(kind(**{name: too_many}))


@pytest.mark.parametrize(("kind", "name", "others", "value"), NOT_LEARNT)
def test_a_constant_may_be_fixed_but_not_learnt(kind, name, others, value):
    assert kind(**{name: Fixed(value)}, **others) == kind(**{name: value}, **others)
    for bad in (Positive(value), "wide", None, -1):
        with pytest.raises(InputError, match=name):
            kind(**{name: bad}, **others)


def test_kernels_are_built_from_kernels():
    patches = kernels.Patches((4, 4), (2, 2))
    for kind, *arguments in [
        (kernels.Sum, RBF(), 2),
        (kernels.OnColumns, "rbf", 0, 1),
        (kernels.Convolutional, 1, patches),
    ]:
        with pytest.raises(InputError, match="Kernel objects"):
            kind(*arguments)


def test_training_leaves_what_is_fixed_even_under_weight_decay():
    start = build_deep_gp(X, lk.Gaussian(Fixed(0.3)), kernel=RBF(Fixed(2.0)), n_inducing=3)
    model, _ = fit(start, Batch.of(X, Y), elbo, optax.adamw(0.1, weight_decay=0.1), max_steps=20, dtype="float64")
    assert (list(model.likelihood.variance.value), list(model.signal.kernel.lengthscale.value)) == ([0.3], [2, 2])
    assert model.signal.kernel.variance.value != pytest.approx(1, abs=0.01)


def test_an_estimator_interpolates_with_a_fixed_small_noise():
    model = DeepGPRegressor(likelihood=lk.Gaussian(Fixed(1e-6)), n_layers=1, max_steps=200).fit(X, Y)
    assert model.model_.likelihood.variance.value == [1e-6]
    np.testing.assert_allclose(model.predict(X), Y, atol=1e-3)
