"""The summation methods of flat space."""
