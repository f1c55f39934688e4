"""Converts a store of an earlier format to the current one."""
