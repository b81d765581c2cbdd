"""Sum kernels on a grid of longitude and latitude."""
