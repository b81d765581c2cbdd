"""A region is a study area: it says which places are inside, and how much of a kernel is."""
