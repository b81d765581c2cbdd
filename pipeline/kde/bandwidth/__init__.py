"""Choosing a bandwidth from the data."""
