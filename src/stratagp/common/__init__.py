"""Errors, messages and files. Nothing here imports JAX."""
