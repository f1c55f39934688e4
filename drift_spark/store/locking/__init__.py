"""Serializes commits where Delta's own commit is not atomic between processes."""
