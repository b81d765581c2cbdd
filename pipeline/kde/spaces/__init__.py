"""The spaces that rows lie in, and the grids, distances and transforms on them."""
