"""Changes of variable that are applied to a column before its kernels are summed."""
