"""Decide which columns, files and rows a job uses."""
