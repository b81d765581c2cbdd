"""Estimates of data in memory, on the same code as the jobs."""
