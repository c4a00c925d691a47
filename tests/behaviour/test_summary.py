"""The summary starts with honest held-out scores, and says exactly what the fit did."""

import numpy as np
import polars as pl
import pytest
from samples import base, quick_regressor, rmse
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import stratagp
from stratagp.fitting.linear_baseline import LinearInputs, linear_predictions

NEW, NEW_Y = base(3000, seed=1)


def test_it_starts_with_the_error_on_new_rows_beside_the_baselines(base_model):
    [scores], first = base_model.fitted_.notes.scores, base_model.summary().splitlines()[1]
    truths = [
        rmse(each, NEW_Y)
        for each in (base_model.predict(NEW), NEW_Y.mean(), LinearRegression().fit(*base()).predict(NEW))
    ]
    np.testing.assert_allclose([scores.loss.model, scores.loss.constant, scores.loss.linear], truths, rtol=0.12)
    assert scores.coverage == pytest.approx(0.9, abs=0.03)
    for value in (scores.loss.model, scores.loss.constant, scores.loss.linear):
        assert f"{value:.3g}" in first
    assert f"{scores.coverage:.0%}" in first


def test_a_model_without_its_rows_has_the_same_summary(base_model, tmp_path):
    base_model.save(tmp_path / "m.gp")
    (tmp_path / "m.gp.rows").unlink()
    assert stratagp.load(tmp_path / "m.gp").summary() == base_model.summary()


def test_members_are_counted_once(base_model):
    assert "the mean of 4 GPs" in base_model.summary()


def test_a_fixed_number_of_steps_is_not_called_convergence(base_model):
    assert f"Training ended after {base_model.n_iter_} steps." in base_model.summary()


def test_the_target_with_a_cliff_is_named_and_its_error_includes_the_wrong_side():
    def targets(x, y):
        return pl.DataFrame({"smooth": y, "jumpy": y + 8 * (x[:, 0] + x[:, 1] ** 2 > 1)})

    model = quick_regressor().fit(base()[0], targets(*base()))
    assert "'jumpy' has a cliff" in model.summary()
    assert model.summary().count("has a cliff") == 1
    truths = np.sqrt(np.mean((model.predict(NEW) - targets(NEW, NEW_Y).to_numpy()) ** 2, axis=0))
    np.testing.assert_allclose([each.loss.model for each in model.fitted_.notes.scores], truths, rtol=0.5)


def test_it_says_which_scale_it_took_and_writes_prices_in_full():
    x, y = base(120, noise=0.3)
    model = quick_regressor(max_steps=20, bounds={"share": (0, 1)})
    summary = model.fit(x, pl.DataFrame({"price": 3e5 * np.exp(y), "share": expit(3 * y)})).summary()
    assert "'price' is skewed, so the model works on its logarithm" in summary
    assert "'share' lies between two bounds, so the model works on its logit" in summary
    assert f"in 'price' is {model.fitted_.notes.scores[0].loss.model:,.0f}." in summary


def test_the_linear_model_is_judged_on_whole_groups_too():
    """A level is a group, so its effect cannot be learnt from other groups."""
    generator, groups = np.random.default_rng(0), np.arange(120) % 12
    X = pl.DataFrame({"site": groups.astype(str), "a": generator.normal(size=120)}).cast({"site": pl.Categorical})
    y = generator.normal(size=12)[groups] + 0.05 * generator.normal(size=120)
    seen, unseen = (
        quick_regressor(max_steps=5).fit(X, y, groups=each).fitted_.notes.scores[0].loss for each in (None, groups)
    )
    assert seen.linear < 0.1 * seen.constant
    assert unseen.linear > 0.9 * unseen.constant


@pytest.mark.parametrize(("shape", "n_indicators"), [((60, 4), 0), ((20, 50), 0), ((60, 2), 15)])
def test_the_linear_baselines_are_scikit_learns(shape, n_indicators):
    generator, n_rows = np.random.default_rng(0), shape[0]
    dense, marks = generator.normal(size=(n_rows + 9, shape[1])), generator.random((n_rows + 9, n_indicators)) < 0.2
    inputs, (x, new) = LinearInputs(dense, csr_array(1.0 * marks)), np.split(np.c_[dense, marks], [n_rows])
    y, weight = x[:, 0] + x[:, -1] + generator.normal(size=n_rows), 0.5 + generator.random(n_rows)
    # The constant comes first, and the penalty 1 has the place 4 or 3.
    means = linear_predictions(inputs, y[:, None], weight)[[0, 4], :, 0]
    np.testing.assert_allclose(
        means, [[np.average(y, weights=weight)] * 9, Ridge(1).fit(x, y, weight).predict(new)], atol=0.02
    )
    codes = np.digitize(y, [-0.5, 0.5])
    chances = np.exp(linear_predictions(inputs, np.eye(3)[codes], weight)[3])
    np.testing.assert_allclose(chances, LogisticRegression().fit(x, codes, weight).predict_proba(new), atol=0.03)


def test_the_linear_model_sees_every_word_and_level():
    generator = np.random.default_rng(0)
    words, levels = generator.integers(40, size=(400, 4)), generator.integers(40, size=400)
    X = pl.DataFrame({"review": [" ".join(f"w{n}" for n in row) for row in words], "shop": [f"s{n}" for n in levels]})
    effects = generator.normal(size=(2, 40))
    y = np.array([effects[0, list(set(row))].sum() for row in words]) + effects[1, levels]
    model = quick_regressor(max_steps=5).fit(X, y)
    assert model.fitted_.notes.scores[0].loss.linear < 0.15 * y.std()
    assert "Read as free text: 'review'" in model.summary()
