"""The same statistics for an incremental run, from states that are stored for each file."""
