"""The k-nearest-neighbour density."""
