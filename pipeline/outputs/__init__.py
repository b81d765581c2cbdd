"""Writing, publishing and reading runs."""
