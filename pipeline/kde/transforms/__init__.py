"""The space in which kernels are summed: transformed columns, and mirrors at their limits."""
