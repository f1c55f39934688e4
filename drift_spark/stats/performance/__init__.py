"""A model's metrics, measured from labels or estimated from its scores."""
