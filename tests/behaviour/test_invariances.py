"""What must not matter to the default. A change may move its predictions only as far as another seed does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import rmse

from stratagp import DeepGPRegressor
from stratagp.fitting.default import plan

pytestmark = pytest.mark.slow
few = settings(max_examples=3)


def table(n_rows, seed, width=3):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-2, 2, (n_rows, width))
    f = np.c_[np.sin(2 * x[:, 0]) + 0.5 * x[:, 1], x[:, 0] * x[:, 2] / 2]
    return x, f + 0.2 * generator.normal(size=f.shape)


(X, Y), (NEW, NEW_Y) = table(70, 0), table(1000, 1)


def predicted(x=X, y=Y, new=NEW, weight=None, **arguments):
    return np.array(DeepGPRegressor(**arguments).fit(x, y, weight).predict(new, return_std=True))


@pytest.fixture(scope="module")
def usual():
    return predicted()


@pytest.fixture(scope="module")
def assert_like_another_seed(usual):
    spread = np.max([np.sqrt(np.mean((predicted(random_state=seed) - usual) ** 2, axis=1)) for seed in (1, 2, 3)], 0)
    assert spread.max() < 0.14

    def check(moments):
        np.testing.assert_array_less(np.sqrt(np.mean((moments - usual) ** 2, axis=1)), 1.5 * spread)

    return check


@few
@given(st.permutations(range(70)), st.permutations(range(3)), st.permutations(range(2)))
def test_the_order_of_rows_columns_and_targets(assert_like_another_seed, rows, columns, targets):
    moments = predicted(X[rows][:, columns], Y[rows][:, targets], NEW[:, columns])
    assert_like_another_seed(moments[..., np.argsort(targets)])


@few
@given(st.lists(st.integers(-6, 6), min_size=5, max_size=5), st.integers(-50, 50), st.integers(-3, 3))
def test_units_and_equal_weights(usual, powers, shift, power):
    of_x, of_y = np.split(3.0 ** np.array(powers), [3])
    mean, std = predicted(of_x * (X + shift), of_y * (Y - shift), of_x * (NEW + shift), np.full(70, 7.0**power))
    np.testing.assert_allclose([mean / of_y + shift, std / of_y], usual, atol=1e-3)


@few
@given(st.lists(st.integers(0, 69), min_size=5, max_size=70, unique=True))
@pytest.mark.filterwarnings("ignore:.*rows repeat")
def test_pasted_rows(assert_like_another_seed, pasted):
    rows = np.r_[np.arange(70), pasted]
    assert_like_another_seed(predicted(X[rows], Y[rows]))


_DEFAULTS = {"n_layers": 2, "hidden_width": 8, "batch_size": 256, "learning_rate": 0.07, "max_steps": 250}
_DEFAULTS |= {"early_stopping": True, "dtype": "float64", "effort": "normal", "memory": 50_000, "bounds": (None, None)}


@few
@given(st.sets(st.sampled_from(list(_DEFAULTS)), min_size=6))
def test_arguments_that_restate_their_defaults(usual, names):
    np.testing.assert_array_equal(predicted(**{name: _DEFAULTS[name] for name in names}), usual)


@pytest.mark.parametrize("n_rows", [plan.SMALL_TABLE_ROWS])
def test_one_more_row_at_a_threshold(n_rows):
    x, y = table(n_rows + 1, 0)
    fewer, more = (
        DeepGPRegressor().fit(x[:count], y[:count, 0]).predict_distribution(NEW) for count in (n_rows, n_rows + 1)
    )
    assert more.crps(NEW_Y[:, 0]).mean() == pytest.approx(fewer.crps(NEW_Y[:, 0]).mean(), rel=0.03)
    assert rmse(more.mean, NEW_Y[:, 0]) < 0.22
