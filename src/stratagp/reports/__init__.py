"""Scores, plots and the HTML report. Each plot takes an `Assessment` and a Matplotlib axis."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, since a study's report needs libraries that a model's does not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
