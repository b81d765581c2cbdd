"""Sum kernels on a grid, by whichever method meets the tolerance at the least cost."""
