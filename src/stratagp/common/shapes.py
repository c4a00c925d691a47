"""The shapes of NumPy array that most signatures name."""

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "rows width"]  # encoded inputs
Cells = Float[np.ndarray, "rows outputs"]  # targets, or predictions of them
Column = Float[np.ndarray, " rows"]
PerOutput = Float[np.ndarray, " outputs"]
