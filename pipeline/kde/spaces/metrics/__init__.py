"""Measure distances between points, and find the near ones."""
