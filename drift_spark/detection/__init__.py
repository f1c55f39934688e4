"""Turns counts into statuses and findings. Nothing here imports pyspark."""
