"""The same steps a piece at a time, for large files and folders."""
