"""A finished grid as blocks of cells, the steps that finish it, and what is read from it."""
