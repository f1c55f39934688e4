"""The commands that are not a scheduled run."""
