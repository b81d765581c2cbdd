"""The reductions that statistics come from."""
