"""The commands that do not run a job. Each returns the text to print."""
