"""The mass of a grid inside polygons."""
