"""The statistics of the rows, and the plan of scans that finds them."""
