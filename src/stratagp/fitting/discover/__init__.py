"""Searches a table before training, for its target's transform, repeats, groups, cycles and cliffs."""
