"""Sum kernels on a grid in flat space."""
