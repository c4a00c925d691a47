"""The scikit-learn estimators, which take raw tables and choose their own settings."""

import lazy_loader

# Each estimator is imported on first use, because all but the deep ones load JAX, which is slow to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
