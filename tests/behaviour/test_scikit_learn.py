"""The estimator protocol, and being a good guest in someone else's process."""

import copy
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from samples import base, quick_regressor, sparse_regressor
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from stratagp import AutoregressiveGPRegressor, DeepGPClassifier, DeepGPRegressor, ExactGPRegressor, SparseGPRegressor

X, Y = base()
# Small models, because every new shape of table is compiled anew.
ESTIMATORS = [
    # The default route, in few steps, since the checks fit it hundreds of times.
    DeepGPRegressor(max_steps=10),
    DeepGPClassifier(max_steps=10),
    SparseGPRegressor(n_inducing=5, max_steps=100, learning_rate=0.1),
    ExactGPRegressor(max_steps=30),
    AutoregressiveGPRegressor(n_inducing=8, max_steps=10, log_targets=False),
]
EXCEPTIONS = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "Weights are relative, so a row of weight 2 is not two rows: it adds no certainty.",
)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: repr(estimator).split(",")[0])
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_estimator_checks(estimator, subtests):
    # The autoregressive model compiles most, and shares its checks of input with the other regressors.
    generated = estimator_checks_generator(estimator, legacy=not isinstance(estimator, AutoregressiveGPRegressor))
    # A check that comes several times comes last with float32 and read-only arrays, which is its hardest form.
    checks = {check.func.__name__: (instance, check) for instance, check in generated}
    for name, (instance, check) in checks.items():
        if name not in EXCEPTIONS and name != "check_array_api_input":  # Which needs SciPy's array API mode.
            with subtests.test(name):
                check(instance)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), quick_regressor(max_steps=150))
    search = GridSearchCV(
        pipeline, {"deepgpregressor__learning_rate": [1e-6, 0.05]}, cv=[(np.arange(270), np.arange(270, 300))]
    )
    assert search.fit(X, Y).best_params_ == {"deepgpregressor__learning_rate": 0.05}
    assert search.best_score_ > 0.95


@pytest.mark.slow
def test_parallel_scores_equal_serial_ones():
    model = quick_regressor(n_layers=1)
    np.testing.assert_allclose(*(cross_val_score(model, X, Y, cv=2, n_jobs=jobs) for jobs in (1, 2)), rtol=1e-5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, clone, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_refit_equals_a_fresh_fit(duplicate):
    model = duplicate(quick_regressor()).fit(X, Y)
    before = model.predict(X)
    if duplicate is not clone:
        np.testing.assert_array_equal(duplicate(model).predict(X), before)
    np.testing.assert_array_equal(duplicate(model).fit(X, -Y).predict(X), quick_regressor().fit(X, -Y).predict(X))


@pytest.mark.slow
def test_compilations_level_off():
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiled.append(event) if "backend_compile" in event else None
    )
    counts = []
    for n_rows in range(100, 150, 3):
        before = len(compiled)
        sparse_regressor(n_layers=1, n_inducing=7, max_steps=20).fit(X[:n_rows], Y[:n_rows]).predict(X[:n_rows])
        counts.append(len(compiled) - before)
    jax.monitoring.clear_event_listeners()
    assert 1 <= np.count_nonzero(counts) <= 2


@pytest.mark.slow
def test_the_hosts_jax_settings_are_unchanged():
    program = """
import jax, numpy as np
before = dict(jax.config.values)
from stratagp import ExactGPRegressor
x = np.linspace(0, 1, 20)[:, None]
assert ExactGPRegressor().fit(x, x[:, 0]).predict(x).dtype == np.float64
assert all(jax.config.values[name] == value for name, value in before.items())
assert jax.numpy.ones(1).dtype == np.float32 and jax.device_count() == 1
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
