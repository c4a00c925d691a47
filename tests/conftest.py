import os
import signal
from importlib.metadata import version
from pathlib import Path

# Compiling takes most of the suite's time, and these flags save a third of it. Subprocesses inherit them.
_FLAGS = "--xla_cpu_use_fusion_emitters=false" if version("jax").startswith("0.10.") else ""
os.environ.setdefault("XLA_FLAGS", f"{_FLAGS} --xla_backend_optimization_level=1".strip())
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Workers then reuse freed memory, as the commands do.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**28))
# The user's own cache is left alone. Workers, subprocesses and later runs share this one.
os.environ["STRATAGP_CACHE_DIR"] = str(Path(__file__).parents[1] / ".test_cache")
# A shell's background job starts with Ctrl-C ignored, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from samples import base  # noqa: E402

import stratagp  # noqa: E402
from stratagp.core.runtime import precision  # noqa: E402

# Two devices on any machine, also when a command or an example asks for all cores.
stratagp.use_cpus(2)
stratagp.use_cpus = lambda count=None: 2
stratagp.use_cache()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The cluster's tests mostly wait. At the end of a run they would leave the cores idle."""
    items.sort(key=lambda item: item.path.name != "test_cluster.py")


@pytest.fixture
def generator():
    """The source of a test's random tables. Set STRATAGP_TEST_SEED to draw other ones."""
    return np.random.default_rng(int(os.environ.get("STRATAGP_TEST_SEED", "0")))


@pytest.fixture
def float64():
    with precision(np.float64):
        yield


@pytest.fixture(scope="session")
def base_model():
    """The default regressor on the base table. Tests must not change it."""
    return stratagp.DeepGPRegressor().fit(*base())
