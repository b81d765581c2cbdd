"""Carry out the commands that do not run a job. Each gives the text to print."""
