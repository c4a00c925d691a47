"""The third step of reading a table: parsing columns of text into numbers, dates and labels."""
