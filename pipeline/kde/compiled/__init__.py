"""Support for compiled loops: array types, the compiler's options, and short vectors."""
