"""Proposes a config for a table."""
