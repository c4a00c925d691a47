"""Deep Gaussian processes: from a raw table to calibrated predictions."""

from importlib.util import find_spec

import lazy_loader

# JAX and scikit-learn take seconds to import, so each name in __init__.pyi is imported on first use.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
# Leave the subpackages out, or `import *` would overwrite a program's own `models` or `datasets`.
__all__ = [name for name in __dir__() if not (name.startswith("_") or find_spec(f"{__name__}.{name}"))]
