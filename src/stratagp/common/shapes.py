"""Type aliases for the shapes of NumPy arrays that occur most often."""

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "rows width"]  # Encoded inputs.
Cells = Float[np.ndarray, "rows outputs"]  # Targets, or predictions of them.
Column = Float[np.ndarray, " rows"]
PerOutput = Float[np.ndarray, " outputs"]
