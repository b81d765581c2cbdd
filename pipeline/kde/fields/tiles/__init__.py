"""Sum a grid that is too large to hold, one tile at a time."""
