"""Place a density on the Earth, as rasters, polygons and hexagons."""
