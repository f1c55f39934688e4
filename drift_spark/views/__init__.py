"""Status, Prometheus metrics and the HTML report. They read only the store and do not need Spark."""
