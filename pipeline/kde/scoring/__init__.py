"""The log density at arbitrary points."""
