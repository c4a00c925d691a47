"""Reading large files and folders of files one piece at a time."""
