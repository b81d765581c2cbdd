"""What a run says in words: its labels, warnings, hints and closing summary."""
