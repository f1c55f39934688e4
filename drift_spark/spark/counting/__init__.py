"""Counts rows by window, segment, feature and cell."""
