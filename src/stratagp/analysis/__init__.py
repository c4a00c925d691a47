"""Questions put to a fitted model whose inputs are uncertain: sensitivity, rare events, and unknown parameters."""
