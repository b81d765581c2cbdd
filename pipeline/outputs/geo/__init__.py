"""Placing a field on the Earth, as rasters, polygons and hexagons."""
