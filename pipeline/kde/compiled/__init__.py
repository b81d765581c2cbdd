"""Compiled loops share these array types, compiler options and short vectors."""
