"""Estimate densities of data in memory, with the same code as the jobs."""
