"""Fitting an emulator: exact components of several kinds, weighed and calibrated on held-out runs."""
