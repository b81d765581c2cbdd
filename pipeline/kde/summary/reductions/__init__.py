"""Reduce the rows to moments, samples, quantiles and bins."""
