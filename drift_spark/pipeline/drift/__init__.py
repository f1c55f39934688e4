"""Counts windows, detects drift in them, and commits the results."""
