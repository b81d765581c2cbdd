"""The summation methods of the sphere."""
