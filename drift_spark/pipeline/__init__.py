"""The steps of a run, which connect Spark, the checks and the store."""
