"""From each estimator's arguments, and the size of the table, to a procedure. See docs/choosing.md."""
