"""Provide the building blocks that the summation methods of every space share."""
