"""Estimate with a bandwidth for each row: narrow where rows are dense, and wide where sparse."""
