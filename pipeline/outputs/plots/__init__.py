"""Draw pictures of a density."""
