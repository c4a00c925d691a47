"""Fitting the members of a pool, and weighing them. All in NumPy, so that nothing is compiled."""
