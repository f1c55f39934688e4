"""The checks. Each computes signals or findings from counts, and runs no Spark job."""
