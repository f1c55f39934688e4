"""The data, config and example queries of `drift-spark demo`."""
