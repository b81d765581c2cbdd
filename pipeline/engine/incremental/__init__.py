"""Runs that read only the files they have not seen."""
