"""Analyses of a fitted model whose inputs are uncertain: sensitivity, rare events, and parameter inference."""
