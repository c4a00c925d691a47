"""The examples in the deep estimators' docstrings run, and the docstrings list what the classes have."""

import doctest
import inspect
import re

import pytest

from stratagp import DeepGPClassifier, DeepGPRegressor
from stratagp.estimators import base as shared
from stratagp.estimators import deep


@pytest.mark.parametrize("module", [shared, deep], ids=["base", "deep"])
def test_examples_give_what_they_show(module):
    result = doctest.testmod(module)
    assert result.attempted > result.failed == 0


@pytest.mark.parametrize("kind", [DeepGPRegressor, DeepGPClassifier])
def test_every_argument_and_attribute_is_listed(kind):
    arguments, attributes = (
        re.findall(r"^    (\w+): ", part, re.M) for part in inspect.getdoc(kind).split("Attributes:")
    )
    assert arguments == list(inspect.signature(kind).parameters)
    assert set(attributes) == {name for name in dir(kind) if re.fullmatch(r"[a-z]\w*_", name)}
