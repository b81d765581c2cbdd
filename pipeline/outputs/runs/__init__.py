"""Publish runs, keep them, and open them again."""
