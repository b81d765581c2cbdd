"""What an incremental run keeps of each file, so that the rows need not be read again."""
