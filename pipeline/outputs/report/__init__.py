"""Build the contents of report.html, one page that needs no network."""
