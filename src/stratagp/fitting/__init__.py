"""Fits a model to a user's rows. `pipeline.fit_model` is the place to start reading."""
