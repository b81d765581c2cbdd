"""The maths. It knows NumPy, SciPy and Numba, and does no I/O."""
