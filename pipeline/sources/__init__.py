"""From paths to batches of checked points."""
