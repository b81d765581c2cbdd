"""Distances between points, and a tree for finding the near ones."""
