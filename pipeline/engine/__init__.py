"""Run scans on Dask."""
