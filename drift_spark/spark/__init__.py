"""Spark code that reads sources and reduces their rows to counts, samples and summaries."""
