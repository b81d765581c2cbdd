"""All of the maths sees the rows in batches, through reductions."""
