"""From each estimator's arguments, and the size of the table, to a plan. See docs/choosing.md."""
