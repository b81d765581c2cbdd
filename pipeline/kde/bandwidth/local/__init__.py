"""Give each row a bandwidth of its own, from a pilot estimate at that row (Abramson, 1982)."""
