"""What the summation methods of every space are built from."""
