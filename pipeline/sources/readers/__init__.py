"""Each file format has a reader, which says what a file holds and yields its columns."""
