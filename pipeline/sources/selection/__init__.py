"""Which columns, files and rows a job wants."""
