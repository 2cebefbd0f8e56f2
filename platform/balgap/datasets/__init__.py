"""Tasks, and the files that they are loaded from."""
