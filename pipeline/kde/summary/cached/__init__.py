"""Find the statistics of an incremental run, from states that are stored for each file."""
