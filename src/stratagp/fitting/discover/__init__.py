"""What is found in a table before training: its target's scale, repeats, groups, cycles, cliffs."""
