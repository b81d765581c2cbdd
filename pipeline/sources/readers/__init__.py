"""A reader for each kind of file. Each says what a file holds, and yields its columns."""
