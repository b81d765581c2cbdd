"""Finding the live files of a table."""
