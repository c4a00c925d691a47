"""Uses what the user declares: monotone inputs, exposure, trials, lifetimes and angles. See docs/knowledge.md.

`reduction` turns such a table into an ordinary regression, the default model fits that, and `restoring` turns it back.
"""
