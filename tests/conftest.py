import os
from importlib.metadata import version

# Compiling takes most of the suite's time, and these flags save a third of it. Subprocesses inherit them.
_FLAGS = "--xla_cpu_use_fusion_emitters=false" if version("jax").startswith("0.10.") else ""
os.environ.setdefault("XLA_FLAGS", f"{_FLAGS} --xla_backend_optimization_level=1".strip())
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from samples import base  # noqa: E402

import stratagp  # noqa: E402
from stratagp.core.runtime import precision  # noqa: E402

# Two devices on any machine, also when a command or an example asks for all cores.
stratagp.use_cpus(2)
stratagp.use_cpus = lambda: 2
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture
def float64():
    with precision(np.float64):
        yield


@pytest.fixture(scope="session")
def base_model():
    """The default regressor on the base table. Tests must not change it."""
    return stratagp.DeepGPRegressor().fit(*base())
