"""From rows as they were measured, with their repeats, groups and limits, to the independent rows that stages take."""
