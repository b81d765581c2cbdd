"""Batches of rows, and the reductions through which all of the maths sees them."""
