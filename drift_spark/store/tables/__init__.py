"""Converts the driver's types to and from the rows of each table."""
