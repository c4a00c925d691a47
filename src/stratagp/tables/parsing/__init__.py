"""Step 3: from columns of text to numbers, dates and labels."""
