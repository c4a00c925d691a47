"""The second step of reading a table: turning text, or a sheet's cells, into named columns of text."""
