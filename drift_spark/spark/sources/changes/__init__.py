"""Finds the scored windows that a source has changed since the last run."""
