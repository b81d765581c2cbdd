"""Read polygons for a region or for zones, and move them into the rows' coordinates."""
