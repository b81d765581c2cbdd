"""Choose a bandwidth from the data."""
