"""Reading times, and cutting them into buckets and windows."""
