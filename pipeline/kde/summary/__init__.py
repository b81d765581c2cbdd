"""Find the statistics of the rows, by a plan of scans."""
