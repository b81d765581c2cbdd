"""Finish a grid as blocks of cells, and read modes, regions and overviews from it."""
