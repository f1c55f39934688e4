"""Reads Parquet, ORC, CSV and JSON files."""
