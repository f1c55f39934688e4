"""Decides which windows a run counts or restates."""
