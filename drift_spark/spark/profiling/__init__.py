"""Fits bins to the reference, and samples or summarizes the values of windows."""
