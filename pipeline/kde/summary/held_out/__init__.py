"""Find how narrow a map's kernel should be, by the likelihood of rows that are held out."""
