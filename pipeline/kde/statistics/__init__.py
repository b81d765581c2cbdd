"""Mergeable statistics of the rows: moments, exact quantiles, the centre on the sphere."""
