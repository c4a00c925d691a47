"""The first step of reading a table: opening a file, and getting its rows out of its format."""
