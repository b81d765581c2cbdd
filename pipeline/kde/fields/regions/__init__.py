"""Measure the mass of a field inside polygons, and above thresholds."""
