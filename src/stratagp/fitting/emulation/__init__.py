"""Fitting an emulator: interpolants of several kinds, weighed and calibrated on held-out runs."""
