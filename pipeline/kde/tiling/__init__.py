"""Grids too large to hold, as tiles that are each summed like a small grid."""
