"""Reads the store's tables into Arrow, through delta-rs or Spark."""
