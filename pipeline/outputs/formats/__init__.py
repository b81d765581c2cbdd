"""A module for each format of the grid, named as in the config.

Each has a `write` function. A plain dict `FORMAT` may set the fields of `config.formats.Format`.
"""
