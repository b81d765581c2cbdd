"""Rows lie in a space, which has its own grids, distances and transforms."""
