"""Learning from more rows, without the earlier ones. See docs/updating.md."""
