"""Languages as tables and files, and their scores."""
