"""From a user's rows to a fitted model. `pipeline.fit_model` is the place to start reading."""
