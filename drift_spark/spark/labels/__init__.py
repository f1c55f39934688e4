"""Join labels to the source's rows, and aggregate the sums from which performance metrics are computed."""
