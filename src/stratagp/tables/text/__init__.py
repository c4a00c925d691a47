"""Step 2: from text, or the cells of a sheet, to named columns of text."""
