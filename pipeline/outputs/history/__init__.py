"""Keep one table of all periods beside the runs, for SQL to read with one glob."""
