"""The interface through which the pipeline reduces a source's rows, and its SQL and Arrow implementations."""
