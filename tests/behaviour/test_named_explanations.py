"""Explanations with names, and the tools of scikit-learn and SHAP on our estimators."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import base, blobs, quick_classifier, quick_regressor
from sklearn.feature_selection import SelectFromModel

from stratagp.fitted.contributions import _members

X, Y = base(100)
FRAME = pd.DataFrame({"a": X[:, 0], "junk": np.cos(np.arange(100)), "average": X[:, 1]}, np.arange(100)[::-1])


@pytest.fixture(scope="module")
def model():
    return quick_regressor().fit(FRAME, Y)


def test_a_frame_has_the_library_the_index_and_the_columns_of_x(model):
    rows = FRAME[["junk", "average", "a"]][3:8]
    frame = model.explain(rows, as_frame=True)
    assert (frame.columns.tolist(), frame.index.tolist()) == ([*rows.columns, "average_"], rows.index.tolist())
    np.testing.assert_array_equal(frame[rows.columns], model.explain(rows))
    np.testing.assert_allclose(frame.sum(axis=1), model.predict(rows))
    assert model.explain(FRAME.to_numpy()[:1], as_frame=True).schema.names()[:2] == ["a", "junk"]


def test_the_members_that_share_the_work_differ_and_average_to_the_model(model):
    x = model.fitted_.encode(FRAME)
    alone = np.hstack([member.means(x) for member in _members(model.fitted_)])
    assert alone.std(axis=1).mean() > 1e-3
    np.testing.assert_allclose(alone.mean(axis=1), model.predict(FRAME), atol=0.01)


def test_several_targets_or_classes_have_one_frame():
    both = quick_regressor(max_steps=10).fit(X, pl.DataFrame({"p": Y, "q": -Y}))
    frame = both.explain(X[:3], as_frame=True)
    np.testing.assert_allclose(frame["q_from_x0", "q_from_x1", "q_average"].sum_horizontal(), both.predict(X[:3])[:, 1])
    x, codes = blobs()
    classifier = quick_classifier(max_steps=10).fit(x[:60], codes[:60])
    highest = classifier.predict_proba(x[:6]).max(axis=1)
    np.testing.assert_allclose(classifier.explain(x[:6], as_frame=True).sum_horizontal(), highest)


def test_importances_select_the_columns_that_matter(model):
    # The variances of the two terms are 0.44 and 0.33.
    np.testing.assert_allclose(model.feature_importances_, [0.57, 0, 0.43], atol=0.12)
    selector = SelectFromModel(quick_regressor(), threshold=0.05).fit(FRAME, Y)
    assert selector.get_feature_names_out().tolist() == ["a", "average"]
    assert not hasattr(quick_regressor(), "feature_importances_")


def test_shaps_kernel_explainer_can_clear_the_names_of_its_copy(model):
    """These are the steps of `shap.utils._legacy.convert_to_model`."""
    predict = copy.deepcopy(model.predict)
    predict.__self__.feature_names_in_ = None
    np.testing.assert_array_equal(predict(FRAME.to_numpy()), model.predict(FRAME))
    with pytest.raises(AttributeError, match="cannot be renamed"):
        predict.__self__.feature_names_in_ = ["x", "y", "z"]


def test_what_is_kept_between_calls_ends_with_the_fit_and_stays_out_of_pickles(model):
    model, size = copy.deepcopy(model), len(pickle.dumps(model))
    before = model.explain(FRAME[:2]), model.feature_importances_
    assert len(pickle.dumps(model)) == pytest.approx(size, abs=100)
    model.fit(FRAME, FRAME["junk"])
    assert np.abs(model.explain(FRAME[:2])[:, 0]).max() < 0.1 * np.abs(before[0][:, 0]).max()
    assert model.feature_importances_[1] > 0.9
