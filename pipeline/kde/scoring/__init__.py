"""Compute the log density at arbitrary points."""
