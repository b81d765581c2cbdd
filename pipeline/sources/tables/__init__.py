"""Find the live files of a table."""
