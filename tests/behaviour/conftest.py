import pytest


@pytest.fixture(autouse=True)
def one_thread_in_slow_tests(request, monkeypatch):
    """Pytest's workers already fill the cores, so a fit's own threads would only add a tenth to its CPU time.

    The quick tests keep their threads, and one of them checks that the model is the same without.
    """
    if request.node.get_closest_marker("slow"):
        monkeypatch.setattr("stratagp.gp.deep.backend.n_cpus", lambda: 1)
