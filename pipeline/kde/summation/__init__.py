"""Summing kernels on a grid: the problem, the methods that solve it, and the planner."""
