"""Offer the kernel, histogram and nearest-neighbour estimators behind one interface."""
