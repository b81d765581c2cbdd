"""The ways to evaluate a kernel sum on a grid."""
