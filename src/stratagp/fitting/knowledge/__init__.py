"""What the user knows: directions, exposure, trials, lifetimes and angles. See docs/knowledge.md.

`reduction` turns such a table into an ordinary regression, the usual stages fit that, and `Restore` turns it back.
"""
