"""List one snapshot of an Iceberg table, through `pyiceberg`."""
