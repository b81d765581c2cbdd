"""Running scans on Dask."""
