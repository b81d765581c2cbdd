"""Put a run into words: its labels, warnings, hints and closing summary."""
