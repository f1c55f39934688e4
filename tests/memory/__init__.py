"""In-memory implementations of the product's interfaces, with which a whole `Monitor` runs without Spark or Delta."""
