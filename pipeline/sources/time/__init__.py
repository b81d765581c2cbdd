"""Read times, and cut them into buckets and windows."""
