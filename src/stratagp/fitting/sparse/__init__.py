"""Fitting the sparse deep GP of Salimbeni and Deisenroth (2017) in JAX. Start reading at `fit.fit_sparse`."""
