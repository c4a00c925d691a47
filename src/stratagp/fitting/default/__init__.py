"""Fits the default model, an average of a few deep GPs called members. Start reading at `fit.fit_stack`."""
