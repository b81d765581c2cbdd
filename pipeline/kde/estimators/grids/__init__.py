"""Choose the bounds and cells that the user left open."""
