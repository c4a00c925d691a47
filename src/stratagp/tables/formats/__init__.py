"""Step 1: from a path to the rows of its format."""
